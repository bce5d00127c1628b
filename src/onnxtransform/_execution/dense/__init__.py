"""Dense layers on the columns of a table, as one native step."""
