"""The built-in transformer and language model, and a user's own module."""
