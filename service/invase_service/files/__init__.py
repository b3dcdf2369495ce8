"""Reading and writing table files. All but CSV and JSON Lines reading needs the `files` extra."""
