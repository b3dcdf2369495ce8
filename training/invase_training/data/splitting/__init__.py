"""The train-test split, by time, groups and duplicates, and the sample weights."""
