"""Any library's trees, and the nodes that sum them and make predictions of the sums."""
