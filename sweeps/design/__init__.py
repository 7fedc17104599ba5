"""What a study declares, and the runs that follow from it."""
