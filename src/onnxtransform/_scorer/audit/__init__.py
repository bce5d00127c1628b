"""Count a table's nulls, and its values that a fitted model has no category for."""
