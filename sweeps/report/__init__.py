"""From a results folder to its report."""
