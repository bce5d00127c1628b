"""Ask for a conversion, and keep its result. The work is done in ``_converter``."""
