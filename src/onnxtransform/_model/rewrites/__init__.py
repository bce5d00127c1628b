"""Graph rewrites. Each is one pass that edits a normalized model in place."""
