"""Intervals, resampling and tests that any estimator may use."""
