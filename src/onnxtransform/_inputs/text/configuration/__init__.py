"""What transformers makes of the files of a tokenizer, as closed lists."""
