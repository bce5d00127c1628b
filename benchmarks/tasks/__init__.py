"""Models by name, from raw cells to answers, beside their source libraries.

Each module of this package may list ``CASES``. A module imports its source library only inside the
function that loads it, so that choosing among the cases is quick.
"""
