"""The models of speakers."""
