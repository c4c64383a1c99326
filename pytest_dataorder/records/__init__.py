"""The data types that all other folders share.

Data flows one way. A test's `options` become a `plan` for each run, and a run leaves a `history`. The checks turn
histories into `results`, which are gathered in a `report`. Nothing here starts a process or imports torch.
"""
