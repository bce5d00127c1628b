"""A module for each family of architectures. ``registry.py`` lists them."""
