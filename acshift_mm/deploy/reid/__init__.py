"""Re-ID models on images, in PyTorch and in ONNX."""
