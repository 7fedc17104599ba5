"""From a results folder to `Results`, and from their report back to files in the folder."""
