"""Parse cell values as numbers, dates, durations, categories or missing values."""
