"""Settle which columns feed which inputs, and what each output asks for."""
