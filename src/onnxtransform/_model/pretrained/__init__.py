"""A model by name: a folder or a repository, and what its configuration says."""
