"""The Gaussian families: full, diagonal and autoregressive, with their default prior."""
