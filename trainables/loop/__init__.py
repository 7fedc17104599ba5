"""Training one run, and what it costs in time and memory."""
