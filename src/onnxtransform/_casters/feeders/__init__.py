"""A feeder per kind of binding: rows of a table to the values of model inputs."""
