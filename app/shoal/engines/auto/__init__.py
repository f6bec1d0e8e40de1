"""The default engine. docs/method.md explains it."""
