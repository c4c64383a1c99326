"""Turns finished results into text for `frontend/`: terminal output, JSON, HTML and Markdown. It runs no job."""
