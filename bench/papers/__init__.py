"""The experiments of the papers behind the engines."""
