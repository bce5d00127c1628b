"""What a model is for. Each task has a module, and a line in ``registry.py``."""
