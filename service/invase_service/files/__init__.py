"""Reading and writing table files. Needs the `files` extra."""
