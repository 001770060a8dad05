"""The emission families."""
