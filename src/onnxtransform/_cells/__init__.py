"""Read the cells of a column, whichever library holds them."""
