"""What a rule is made of, and the rules for single operators."""
