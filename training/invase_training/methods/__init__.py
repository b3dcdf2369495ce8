"""How each modality's networks are trained."""
