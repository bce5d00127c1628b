"""One run of feature code: it applies the rules, and ends with the line that has none."""

import contextlib
import inspect
import linecache
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NoReturn

import numpy as np

from onnxtransform._core.errors import SchemaError
from onnxtransform._core.types import BOOL, STRING
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing import rules  # noqa: F401
from onnxtransform._export.tracing.calls import LEARN_IN_FIT, OTHER_ROWS, RULES, Call, MissingLabel
from onnxtransform._export.tracing.columns.column import Workspace
from onnxtransform._export.tracing.rules.dummies import UNNAMED, Dummies
from onnxtransform._export.tracing.shadows import with_one_null
from onnxtransform._export.tracing.values import Traced, leaves, plain_type

IS_TRACED = "__traced__"
"""The globals of the user's code have this key."""
_HINT = "write that line with the operations that are listed in the guide to feature code"
_OVER_ROWS = frozenset(
    """median quantile percentile nanmedian nanpercentile nanquantile nanstd nanvar mode rank shift
    diff pct_change cumsum cumprod cummax cummin rolling expanding ewm groupby value_counts nunique
    unique factorize qcut ffill bfill interpolate sort_values sort_index sort argsort
    dropna drop_duplicates duplicated head tail sample describe size corr cov skew roll arange
    idxmax idxmin categories average""".split()  # noqa: SIM905
)
_FOR_EACH = frozenset({"apply", "applymap", "agg", "aggregate", "transform", "iterrows"})
_FOR_EACH |= {"itertuples", "tolist", "to_list", "to_dict", "apply_along_axis", "vectorize"}
_BY_NAME = frozenset(
    """.copy copy.copy copy.deepcopy .drop .rename .reset_index .fillna .replace .astype .clip
    .round .abs .isna .notna .merge pd.merge .join pd.concat np.add np.subtract np.multiply
    np.divide np.log np.log1p np.sqrt""".split()  # noqa: SIM905
)
"""The calls that only hand on any further columns, whatever their order."""


class TraceEnded(BaseException):
    """It unwinds the user's code. The trace keeps the reason, in case that code catches it."""


def line_at(file: str, number: int) -> str:
    text = linecache.getline(file, number).strip()
    return f"{file}, line {number}" + f", `{text}`" * bool(text)


def declined_at(line: str | None, reason: str, hint: str = "") -> Declined:
    where = f"its code cannot be traced at {line}" if line else "its code cannot be traced"
    return Declined(f"{where}: {reason}", hint or _HINT)


class Trace:
    def __init__(self, space: Workspace, rows: int) -> None:
        self.space, self.rows = space, rows
        self.ending: Declined | None = None
        self.tables: weakref.WeakSet[Traced] = weakref.WeakSet()
        self.dummies_at: str | None = None
        self.rounded_at: dict[Hashable, str | None] = {}
        """The line that made each column whose last bits may differ."""

    def line(self) -> str | None:
        frame = inspect.currentframe()
        while frame and IS_TRACED not in frame.f_globals:
            frame = frame.f_back
        return line_at(frame.f_code.co_filename, frame.f_lineno) if frame else None

    def end(self, reason: str, hint: str = "", line: str | None = None) -> NoReturn:
        self.ending = self.ending or declined_at(line or self.line(), reason, hint)
        raise TraceEnded

    def reads_all_of(self, *tables: Traced) -> None:
        """The code depends on which columns these have, or on their order."""
        self.require_named(*tables)
        self.space.step.export.reads_by_position |= any(each.has_any_columns for each in tables)

    def require_named(self, *tables: Traced) -> None:
        if any(isinstance(each, Dummies) for each in tables):
            self.end(*UNNAMED, line=self.dummies_at)

    def unknown(self, name: str) -> NoReturn:
        word = name.rpartition(".")[2]
        if word in _OVER_ROWS:
            self.end(f"with {word}, {OTHER_ROWS}", LEARN_IN_FIT)
        if word in _FOR_EACH:
            self.end(f"{word} hands single values to Python", "use operations on whole columns")
        self.end(f"no rule handles {name.removeprefix('.')}")

    @contextlib.contextmanager
    def call(
        self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Iterator[Call]:
        """Whatever goes wrong inside ends the trace, so that the user's code cannot catch it."""
        tables = [each for each in leaves((args, kwargs)) if isinstance(each, Traced)]
        try:
            _require_same_rows(tables)
            if name != ".reindex":
                self.require_named(*tables)
            yield Call(self.space, self.rows, name, function, args, kwargs)
        except MissingLabel as missing:
            self.reads_all_of(*tables)
            raise missing.error from None
        except Declined as declined:
            self.end(declined.reason, declined.hint)
        except SchemaError as error:
            self.end(str(error.cause))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            self.end(f"no rule handles these arguments of {name.removeprefix('.')} ({error})")

    def apply(
        self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Traced:
        if name not in RULES:
            self.unknown(name)
        tables = [each for each in leaves((args, kwargs)) if isinstance(each, Traced)]
        with self.call(name, function, *args, **kwargs) as call:
            if len({each.mask and each.mask.key for each in tables}) > 1:
                raise Declined("it pairs tables of other rows")
            try:
                inspect.signature(RULES[name]).bind(call, *args, **kwargs)
            except TypeError as error:
                raise Declined(f"no rule handles this call of {call.word}: {error}") from None
            result = RULES[name](call, *args, **kwargs)
            if not isinstance(result, Traced):
                before = [dtype for each in tables for dtype in each.types]
                columns = with_one_null(list(result), before, call.real)
                result = Traced(call.real, columns, tables[0].mask if tables else None)
            _require_same_kinds(result)
        if any(each.has_any_columns for each in tables) and not _picks_by_name(name, args):
            result.has_any_columns = result.is_frame
            if not result.is_frame or name not in _BY_NAME or _has_vector(name, args):
                self.space.step.export.reads_by_position = True
        if isinstance(result, Dummies):
            self.dummies_at = self.line()
        for column in result.columns:
            if column.dtype.kind == "f" and column.is_rounded:
                self.rounded_at.setdefault(column.key, self.line())
        self.tables.add(result)
        return result


def _picks_by_name(name: str, args: tuple[Any, ...]) -> bool:
    if name not in (".__getitem__", ".loc.__getitem__"):
        return False
    key = args[1] if name == ".__getitem__" else args[1][1:] if type(args[1]) is tuple else None
    labels = [each for part in leaves(key) for each in np.ravel(np.asarray(part, object))]
    return all(isinstance(each, str) for each in labels)


def _has_vector(name: str, args: tuple[Any, ...]) -> bool:
    """A list or an array beside a frame goes by position."""
    is_elementwise = name.startswith("np.") or name == ".clip"
    return is_elementwise and any(isinstance(each, list | tuple | np.ndarray) for each in args)


def _require_same_rows(tables: list[Traced]) -> None:
    if any(each.is_stale for each in tables):
        raise Declined("it reads a table that a write to another may have changed", "copy it first")
    indexes = [each.real.index for each in tables if hasattr(each.real, "iloc") and each.columns]
    if not all(each.equals(indexes[0]) for each in indexes[1:]):
        raise Declined(
            "it pairs rows by an index that only some of its tables have",
            "give each new table index=X.index",
        )


def _require_same_kinds(table: Traced) -> None:
    """A last defence, for a call whose result pandas gives a type that its rule did not expect."""
    if isinstance(table, Dummies):
        return
    for column, dtype in zip(table.columns, table.types, strict=True):
        plain = plain_type(dtype)
        if column.dtype.kind == "V" or plain == STRING or plain.kind == "V":
            continue
        is_looked_up = plain == BOOL and column.nullable  # an unseen key would make objects
        kinds = {each.kind.replace("u", "f").replace("i", "f") for each in (plain, column.dtype)}
        if len(kinds) > 1 and not is_looked_up:
            raise Declined(f"it gives column {column.name!r} the type {dtype}")
