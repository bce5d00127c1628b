"""Try the model on a few rows, to learn its outputs and whether rows may share a batch."""
