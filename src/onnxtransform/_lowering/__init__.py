"""Turn a graph into steps. A rule makes a native step of a pattern, and segments take the rest."""
