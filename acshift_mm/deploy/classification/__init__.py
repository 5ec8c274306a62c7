"""Classifiers on images, in PyTorch and in ONNX."""
