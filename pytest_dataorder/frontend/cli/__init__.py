"""The `dataorder` command: checks a training script without a test file."""
