"""The table modality: encodes raw values for the networks, and describes them in reasons."""
