"""The ways in: the pytest plugin, the `dataorder` command, and `dataorder.run`."""
