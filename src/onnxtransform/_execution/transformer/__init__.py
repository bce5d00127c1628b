"""A transformer as one native step, on sequences that are packed end to end."""
