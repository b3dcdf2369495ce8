"""From trained networks to a published bundle."""
