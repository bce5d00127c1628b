"""A kind of input that the package does not have: angles in degrees, fed as sine and cosine."""
