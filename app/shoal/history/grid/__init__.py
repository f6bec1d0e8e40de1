"""The decaying grid: a bounded density summary of past records, on a few projected axes."""
