"""Counterfactuals for table models: the smallest changes that reach a goal."""
