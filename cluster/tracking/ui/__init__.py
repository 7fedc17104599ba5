"""What `groksweep ui` adds to MLflow's server: a token, the views, and true means."""
