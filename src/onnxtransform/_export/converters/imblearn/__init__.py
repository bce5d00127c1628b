"""The converters for the steps of imblearn."""
