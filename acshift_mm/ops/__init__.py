"""Operators that save a GPU's memory."""
