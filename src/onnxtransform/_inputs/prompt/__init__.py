"""Prompts: cells in a template, and that in the model's chat template."""
