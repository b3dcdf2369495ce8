"""A team's own words for its columns: reading the file, and applying it to a model."""
