"""Table models: from values as people write them to the codes that the networks take."""
