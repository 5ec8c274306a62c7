"""Node classification, on PyTorch Geometric."""
