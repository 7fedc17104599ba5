"""The Geometric Coherence Score (GCS): how alike a map transforms neighbouring tangent spaces."""
