"""The three entry points: the pytest plugin (`plugin/`), the `dataorder` command (`cli/`) and `dataorder.run`.

Each parses the user's options, has `engine/` verify the job, and uses `report/` to present the results.
"""
