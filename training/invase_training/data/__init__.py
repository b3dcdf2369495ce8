"""From a raw table to features, a target and a split."""
