"""The built-in AdamW, and a user's own optimizer."""
