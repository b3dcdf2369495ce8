"""Reading and writing table files. All but CSV and JSON reading needs the `files` extra."""
