"""What is derived from a folder: its tables, its verdicts so far, thinned curves and an export."""
