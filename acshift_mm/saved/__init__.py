"""A saved model: its record, what may be built from that, and what may be published of it."""
