"""A grid as its factors: their effects, thresholds, and what foretells the time."""
