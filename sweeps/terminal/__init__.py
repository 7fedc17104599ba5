"""What is printed while and after a command runs."""
