"""A study's report: findings in words, tables and figures, as a page and as JSON."""
