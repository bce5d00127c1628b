"""Tree ensembles and linear models, with the encoders and scalers in front of them."""
