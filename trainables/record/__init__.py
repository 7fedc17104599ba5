"""What is stored of a study and its runs, as plain data. Nothing here needs torch."""
