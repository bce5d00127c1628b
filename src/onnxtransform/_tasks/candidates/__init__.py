"""Score classes that the model was not trained on, by their wordings."""
