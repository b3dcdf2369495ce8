"""Training on a column of text."""
