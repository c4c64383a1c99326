"""Hooks into Python, torch and other libraries.

rank/, sandbox/ and fake_cuda/ register listeners here. Nothing in this folder knows what its listeners are for.
"""
