"""The converters for the steps of skrub."""
