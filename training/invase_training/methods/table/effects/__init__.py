"""The network that gives the effects in reasons, and the Shapley values that it learns."""
