"""Columns of images, which are decoded, resized and scaled."""
