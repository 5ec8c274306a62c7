"""Argument parsing and printing, one file per command. Heavy imports wait for ``run``."""
