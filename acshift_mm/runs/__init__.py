"""What every task shares: finding a config, its backbone, checkpoints and metrics.json."""
