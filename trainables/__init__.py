"""One run: settings, task, model, regularizers, κ and the training loop."""
