"""Layers, their ONNX graphs, and the optimisation loop."""
