"""Run a decoder a few tokens at a time, with the keys and values of the earlier ones kept."""
