"""Array types, kernel compilation and array algorithms that are independent of clustering."""
