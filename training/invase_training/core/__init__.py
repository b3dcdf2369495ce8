"""The types and helpers that all modalities and methods share."""
