"""Optuna's search over arms' settings, as a study whose arms are the candidates."""
