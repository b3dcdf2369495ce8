"""The process's resources: cores, ONNX sessions, files and cancellation."""
