"""Measurements of a finished run's snapshots, as Ray tasks that depend on its final model."""
