"""Reading checkpoints safely, and matching their keys to a model."""
