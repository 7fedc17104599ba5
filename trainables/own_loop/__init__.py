"""A training loop of the user's own: `Study(train=function)`."""
