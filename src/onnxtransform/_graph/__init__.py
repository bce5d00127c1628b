"""The immutable graph, what can be worked out about it, and the rewrites that give a new one."""
