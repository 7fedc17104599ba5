"""A run that is a process of its own: a script as it is, or any other program."""
