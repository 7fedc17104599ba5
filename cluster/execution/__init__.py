"""Workers, the store that they commit to, and Ray Tune between them."""
