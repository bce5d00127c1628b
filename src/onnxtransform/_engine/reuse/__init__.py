"""Never score the same row twice: within a call, and with a cache across calls."""
