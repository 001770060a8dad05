"""What a cell means, whether it comes from a file or from a DataFrame."""
