"""The usual AdamW, the other built-in optimizers, and a user's own."""
