"""Reading table files. Parquet needs the `files` extra."""
