"""Instances in memory: rows, dataframes and tensors as named columns."""
