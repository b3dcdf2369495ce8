"""The selector of the staged method, which chooses one feature at a time."""
