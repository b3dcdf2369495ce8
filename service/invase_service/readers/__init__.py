"""Readers for table files. Parquet needs the `files` extra."""
