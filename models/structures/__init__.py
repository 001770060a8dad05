"""How the labels depend on each other, and the recursions that sum them out."""
