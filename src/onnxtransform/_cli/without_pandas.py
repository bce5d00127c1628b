"""Keep pandas out of the command's own process, where it would take 40 MiB and do nothing.

Arrow and DuckDB import it whenever it is installed, only to test whether a value is one of its own.
"""

import sys
from typing import Any


class _NoPandas:
    """An import hook. Arrow would take a None in ``sys.modules`` for a module that is loaded."""

    @staticmethod
    def find_spec(name: str, *_: Any, **__: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("The command does without pandas.", name=name)


def hide_pandas() -> None:
    sys.meta_path.insert(0, _NoPandas)


def allow_pandas_for(schema: Any) -> None:
    """Without pandas, Arrow has no Python value for a time that is given in nanoseconds."""
    if _NoPandas in sys.meta_path and any("[ns" in str(kind) for kind in schema.types):
        import pyarrow as pa

        sys.meta_path.remove(_NoPandas)
        pa.nulls(0).to_pandas()  # which makes Arrow look for pandas again
