"""The explanations that Python callers receive."""
