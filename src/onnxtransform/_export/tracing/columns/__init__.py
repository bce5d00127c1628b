"""What NumPy and pandas do to single columns, as operations and nodes.

Nothing here knows of stand-ins, so any converter may use it. ``Workspace(step).column(feature,
dtype)`` gives a ``Column``, the other modules' functions take columns and scalars, and each result
has its ``feature``. They raise ``Declined`` for what cannot be exact.
"""
