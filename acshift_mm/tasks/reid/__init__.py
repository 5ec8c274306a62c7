"""Person re-identification, on torchreid."""
