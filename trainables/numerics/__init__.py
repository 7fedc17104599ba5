"""Linear algebra, κ and random draws that repeat to the bit."""
