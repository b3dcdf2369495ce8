"""The ways to train a selector, a predictor and a baseline on an encoded table."""
