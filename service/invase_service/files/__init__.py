"""Reading and writing table files. Parquet, and writing xlsx, need the `files` extra."""
