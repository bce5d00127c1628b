"""Plan and run steps. This package knows the step protocol, and no particular step."""
