"""Keep modules that the command never uses out of its own process, where they would take 50 MiB.

Arrow and DuckDB import pandas whenever it is installed, only to test whether a value is one of its
own. Arrow also imports its cloud file systems and its reader of query plans, though the command
only scans local files. Both libraries work without these.
"""

import sys
from typing import Any

_UNUSED = ("pandas", "pyarrow._azurefs", "pyarrow._gcsfs", "pyarrow._s3fs", "pyarrow._substrait")
_hidden: set[str] = set()


class _Finder:
    """An import hook. Arrow would take a None in ``sys.modules`` for a module that is loaded."""

    @staticmethod
    def find_spec(name: str, *_: Any, **__: Any) -> None:
        if name in _hidden:
            raise ModuleNotFoundError(f"The command does without {name}.", name=name)


def hide_unused_modules() -> None:
    _hidden.update(_UNUSED)
    sys.meta_path.insert(0, _Finder)


def allow_pandas_for(schema: Any) -> None:
    """Without pandas, Arrow has no Python value for a time that is given in nanoseconds."""
    if "pandas" in _hidden and any("[ns" in str(kind) for kind in schema.types):
        import pyarrow as pa

        _hidden.remove("pandas")
        pa.nulls(0).to_pandas()  # which makes Arrow look for pandas again
