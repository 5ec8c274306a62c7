"""The work directory, mmengine's Runner with our hooks, ranks and metrics.json."""
