"""Distributions over parameters, which know nothing of what they are a prior for.

`conjugate.py` and `gaussian.py` serve the sites of any program, on the host. The others serve the kernels.
"""
