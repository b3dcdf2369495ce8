"""Training on folders of pictures. Needs the `images` extra."""
