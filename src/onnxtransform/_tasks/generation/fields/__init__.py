"""Typed fields: a schema becomes a description, and that a grammar and columns."""
