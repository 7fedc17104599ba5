"""Training many runs as one batched model."""
