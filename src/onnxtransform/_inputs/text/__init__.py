"""Columns of text, which are tokenized."""
