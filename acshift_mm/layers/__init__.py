"""Adaptive connections and the shift, as the papers write them, in plain PyTorch."""
