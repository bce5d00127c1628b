"""Thin adapters for tables that are computed on demand. The engines do the distribution."""
