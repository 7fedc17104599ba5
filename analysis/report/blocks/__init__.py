"""What a report consists of, and how its cells, numbers and tables are written."""
