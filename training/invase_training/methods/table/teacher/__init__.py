"""The teacher: the model that is distilled into the served networks."""
