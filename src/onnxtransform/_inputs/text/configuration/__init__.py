"""Read a tokenizer's files as transformers does, and refuse any setting that is not listed."""
