"""Files: checkpoints, settings, metrics, demonstrations and video."""
