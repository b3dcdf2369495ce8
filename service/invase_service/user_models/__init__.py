"""Running the user's model, in training and in serving."""
