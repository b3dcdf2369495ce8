"""Metrics, findings and reports, for the training audit and for `invase audit`."""
