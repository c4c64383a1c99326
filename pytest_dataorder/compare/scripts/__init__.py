"""What can be told from watching a script: its epochs, its checkpoints, and where a restart stands."""
