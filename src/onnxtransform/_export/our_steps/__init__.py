"""What scoring does with tables, written as nodes of a graph."""
