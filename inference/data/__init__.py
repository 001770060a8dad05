"""Rows, and the shards over which kernels are mapped."""
