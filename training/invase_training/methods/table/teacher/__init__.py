"""The model of the labels that the served networks learn to imitate."""
