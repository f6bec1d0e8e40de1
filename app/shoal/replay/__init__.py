"""Offline reprocessing of a range of the input, and its verification."""
