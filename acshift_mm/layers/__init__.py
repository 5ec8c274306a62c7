"""Layers that import torch only."""
