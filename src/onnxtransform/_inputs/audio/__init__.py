"""Columns of recordings, which are decoded, mixed to one channel and resampled."""
