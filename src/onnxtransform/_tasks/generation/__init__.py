"""Write text with a decoder, for all rows of a table together."""
