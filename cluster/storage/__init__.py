"""The results folder. Nothing here imports Ray or MLflow."""
