"""Five hooks into the step, and the methods that are built on them."""
