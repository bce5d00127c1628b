"""Detection: a list of labelled boxes for each picture."""
