"""One clustering: a window, an engine, cluster tracking and history."""
