"""Find the first row that a failed call could not score."""

from collections.abc import Callable

from onnxtransform._core.errors import CastError, ExecutionError, NodeError, UnknownCategoryError
from onnxtransform._core.message import Message, Parameter, fix, row_named
from onnxtransform._core.types import Array
from onnxtransform._engine.culprits import columns_behind
from onnxtransform._engine.feeds import Feeds
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.refused_rows import refused_row

RowError = CastError | ExecutionError


def failed_on_row(
    error: ExecutionError, row: int | None, prepared: Prepared, feeds: Feeds
) -> ExecutionError:
    hint = error.hint or _hint(error, row)
    if row is None:
        made_up = "The model failed on made-up values, since the table has no usable row: "
        return ExecutionError(made_up + error.cause, hint)
    name = error.node if isinstance(error, NodeError) else None
    node = next((each for each in prepared.graph.nodes if name and each.proto.name == name), None)
    if node and prepared.metadata and (own := refused_row(node, prepared, feeds, row)):
        return own
    bound = [*dict.fromkeys(column for each in feeds.bindings for column in each.columns)]
    columns = columns_behind(node, prepared, feeds) if node else bound
    column = columns[0] if len(columns) == 1 else None
    where = row_named(row) + (f", in column {column!r}" if len(columns) == 1 < len(bound) else "")
    cause = "The model failed on " + where + ": " + error.cause
    return ExecutionError(cause, hint, row=row, column=column)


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
    feeds: Feeds,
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
            return failed_on_row(error, int(suspects[0]), prepared, feeds)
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
