"""Write explanations as files and dataframes. Parquet and xlsx need the `files` extra."""
