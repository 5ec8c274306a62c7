"""The backbones, and the names that ``--backbone`` knows them by."""
