"""The steps that compute SHAP values, and those that summarize a background for them."""
