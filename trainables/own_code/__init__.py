"""A user's own code: copied, watched, compared and saved."""
