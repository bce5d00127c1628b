"""CatBoost, with its categories and their target statistics."""
