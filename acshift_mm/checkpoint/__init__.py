"""Fetching, reading and writing checkpoints, matching their keys, and known weights."""
