"""How cells become a model's inputs. Each kind has a folder, and a line in ``registry.py``."""
