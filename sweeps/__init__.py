"""What to run: the command line, and one short file per built-in study."""
