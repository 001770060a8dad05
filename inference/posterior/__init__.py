"""What a fit answers: labels, densities and draws."""
