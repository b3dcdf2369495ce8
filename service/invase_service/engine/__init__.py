"""From a batch of instances to explanations, for any modality and any protocol."""
