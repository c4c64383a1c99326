"""Results as text: the terminal, JSON and HTML."""
