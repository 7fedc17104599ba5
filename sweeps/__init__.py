"""What to run: the command line, and one short file per built-in study."""

import importlib

# A built-in study that runs as a script starts here, maybe beside a user's own `analysis.py`.
# Importing groksweep binds our packages.
importlib.import_module("groksweep")
