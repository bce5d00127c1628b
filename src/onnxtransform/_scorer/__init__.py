"""A model with its parameters, which can be fitted, stored and sent to workers."""
