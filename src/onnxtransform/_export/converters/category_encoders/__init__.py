"""The converters for the steps of category_encoders."""
