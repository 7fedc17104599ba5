"""The report on the Geometric Coherence Score (GCS), and on the claims of its paper."""
