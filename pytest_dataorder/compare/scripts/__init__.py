"""Infers from a script's recorded run what the script does not declare.

That is its batches (`passes`, `examples`), its epochs (`epochs`), its checkpoints (`files`), and the step from which a
restart resumed (`weights`). `first_try` has the advice for scripts that cannot be checked.
"""
