"""The commands and their results, for scripts and notebooks."""
