"""Logs, metrics and the decision log."""
