"""Find the first row that a failed call could not score."""

from collections.abc import Callable, Sequence

from onnxtransform._core.errors import CastError, ExecutionError, NodeError, UnknownCategoryError
from onnxtransform._core.message import Message, Parameter, fix, row_named
from onnxtransform._core.types import Array
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.refused_rows import refused_row

RowError = CastError | ExecutionError


def failed_on_row(
    error: ExecutionError, row: int | None, prepared: Prepared, bindings: Sequence[Binding]
) -> ExecutionError:
    node = error.node if isinstance(error, NodeError) and prepared.metadata else None
    if node and row is not None and (own := refused_row(prepared.graph, bindings, node, row)):
        return own
    where = "made-up values, since the table has no usable row" if row is None else row_named(row)
    cause = "The model failed on " + where + ": " + error.cause
    return ExecutionError(cause, error.hint or _hint(error, row), row=row)


def _hint(error: ExecutionError, row: int | None) -> str:
    if row is None:
        return "pass a table with at least one complete row."
    if isinstance(error, UnknownCategoryError):
        return (
            "that row has a category that the model was not trained on. Letter case, spaces and "
            "accents count. Correct it, or train with OneHotEncoder(handle_unknown='ignore')."
        )
    return "check that row against what the model was trained on."


def first_failure(
    score: Callable[[Array], None],
    suspects: Array,
    error: RowError,
    prepared: Prepared,
    bindings: Sequence[Binding],
) -> RowError:
    """``suspects`` are the sorted rows that were not scored when ``error`` was raised."""

    def failure(rows: Array) -> RowError | None:
        try:
            if len(rows):
                score(rows)
        except (CastError, ExecutionError) as caught:
            return caught
        return None

    # An error that knows its row leaves only the earlier rows in doubt. Any other is bisected.
    while True:
        if error.row is not None:
            suspects = suspects[suspects < error.row]
            if (earlier := failure(suspects)) is None:
                return error
            error = earlier
            continue
        assert isinstance(error, ExecutionError)
        if len(suspects) == 1:
            return failed_on_row(error, int(suspects[0]), prepared, bindings)
        halves = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
        for half in halves:
            if (found := failure(half)) is not None:
                suspects, error = half, found
                break
        else:
            return ExecutionError(
                Message(
                    "The model failed on a batch between ",
                    row_named(suspects[0]) + " and " + row_named(suspects[-1]),
                    ", but not on its parts: " + error.cause,
                ),
                "pass a smaller " + Parameter("batch_size") + ", or " + fix(batch_size=1) + ".",
            )
