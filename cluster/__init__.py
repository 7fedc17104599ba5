"""Where it runs: Ray Tune, the results folder and MLflow."""
