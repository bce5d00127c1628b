"""Try a model on a few rows, and then run a table through it in batches."""
