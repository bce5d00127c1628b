"""The words that all other layers share."""
