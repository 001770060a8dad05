"""SVI and NUTS, for any NumPyro program."""
