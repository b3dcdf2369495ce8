"""The training audit: evaluates a trained model on held-out rows."""
