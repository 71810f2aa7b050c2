"""Files: checkpoints, settings and metrics."""
