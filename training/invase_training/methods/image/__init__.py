"""Training on folders of images. Needs the `images` extra."""
