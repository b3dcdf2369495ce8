"""Auditing a model on a file, and what that shares with the audit in training."""
