"""Transcripts from any speech recogniser, read, given speakers and written back."""
