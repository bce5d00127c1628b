"""Where a model lives, its graph without weights, and its rewrites."""
