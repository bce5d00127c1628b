"""The plan that fit makes, and the loop that runs it."""
