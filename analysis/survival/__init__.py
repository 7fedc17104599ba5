"""Times to an event, with censoring."""
