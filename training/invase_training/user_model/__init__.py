"""`--model`: a caller's own ONNX model, matched to the table and asked for the labels."""
