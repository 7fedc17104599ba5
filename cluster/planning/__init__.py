"""Decide what a command does: what is asked, less what is stored. Deciding writes nothing."""
