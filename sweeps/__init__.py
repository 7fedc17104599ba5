"""What to run: a short file per built-in study, and the commands in the folders beside them."""
