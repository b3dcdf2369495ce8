"""The kinds of input that a model can take."""
