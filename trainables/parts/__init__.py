"""What every part of a run is: checked fields, and the methods that the loop calls."""
