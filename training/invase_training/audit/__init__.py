"""The audit: what a trained model is worth, measured on rows that training never touched."""
