"""Reference files and scores."""
