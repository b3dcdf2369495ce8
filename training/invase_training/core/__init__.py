"""What every kind of input and every method shares."""
