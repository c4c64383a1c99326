"""The runs of one cell: which there are, and how one follows from another."""
