"""Compares us with the libraries that models come from. `make conformance` runs it."""
