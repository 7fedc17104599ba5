"""The anonymous “Construct-then-Compress: Geometric Dynamics of Grokking in Transformers”."""
