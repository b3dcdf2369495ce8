"""Text, whose features are its words."""
