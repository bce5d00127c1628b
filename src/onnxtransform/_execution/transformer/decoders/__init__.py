"""Read a decoder for generation, and show that its layers can take a few tokens at a time."""
