"""Image models: from image files to patches, and the networks that see only some of them."""
