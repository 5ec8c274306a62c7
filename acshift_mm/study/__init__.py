"""Compare, time and picture backbones, and examine the environment."""
