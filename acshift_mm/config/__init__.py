"""Finding a config, swapping its backbone, and the plan of a run."""
