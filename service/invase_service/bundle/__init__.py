"""What a trained model is on disk and in memory. docs/reference/bundle.md describes the format."""
