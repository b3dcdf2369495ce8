"""What a cell's text means: a number, a date, a duration, a category or a missing value."""
