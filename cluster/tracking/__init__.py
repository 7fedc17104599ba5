"""MLflow, as a mirror of the results folder, and its UI."""
