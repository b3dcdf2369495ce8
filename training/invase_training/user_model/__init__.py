"""The user model, as an ONNX file or a Python function: its inputs, outputs and labels."""
