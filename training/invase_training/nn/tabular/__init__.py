"""The layers of which the networks for tables are made."""
