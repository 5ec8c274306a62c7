"""Run a trained model, export it to ONNX, and share it."""
