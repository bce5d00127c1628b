"""The one way to run a model: lower its graph, plan the steps for the rows, and run them."""
