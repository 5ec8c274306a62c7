"""What spans tasks."""
