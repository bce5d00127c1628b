"""The converters for the steps of feature-engine."""
