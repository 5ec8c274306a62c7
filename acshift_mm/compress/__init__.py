"""Make weights for shift networks, and make a trained detector faster."""
