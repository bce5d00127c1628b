"""Find a model's files and its configuration, on this machine or on the hub."""
