"""The columns of a point, and their scaling."""
