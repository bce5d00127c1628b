"""Export feature code: run a copy on stand-ins, whose columns record what is done to them."""
