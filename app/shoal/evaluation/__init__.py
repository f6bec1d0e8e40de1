"""Measures of agreement between clusters and known labels."""
