"""What it means: statistics on tables of runs, figures and reports."""
