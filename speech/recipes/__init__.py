"""Whole routes from a recording, or its embeddings, to turns."""
