"""NumPyro distributions that the programs are written in."""
