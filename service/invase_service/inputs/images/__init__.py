"""Image models: from picture files to patches, and the networks that see only some of them."""
