"""Exact SHAP values: what they are taken over in a model, and the task that gives them."""
