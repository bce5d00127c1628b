"""Columns of numbers, strings, lists and maps, and constants, which are fed as they are."""
