"""What a trained model is on disk and in memory. docs/bundle.md describes the format."""
