"""The factors of q for the sites of a program. They know nothing of what a site is a prior for."""
