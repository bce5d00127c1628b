"""Graph rewrites. Each takes a graph and returns a new one, and changes nothing in place."""
