"""The report's figures, and the canvas that they share."""
