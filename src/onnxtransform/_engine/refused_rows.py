"""Say why an export's guard refused a row, and in which columns."""

from collections.abc import Hashable

from onnxtransform._core.errors import ExecutionError, listing
from onnxtransform._core.message import InPython, Message, row_named
from onnxtransform._engine.culprits import columns_behind, culprits
from onnxtransform._engine.feeds import Feeds
from onnxtransform._engine.prepared import Prepared
from onnxtransform._graph.node import Node
from onnxtransform._model.guards import guarded_column_names, read_guard

_CATEGORY_HINT = (
    "correct the value, in which letter case, spaces and accents count. To score such rows, train "
    "with an encoder that gives them a number, such as OneHotEncoder(handle_unknown='ignore')."
)


def refused_row(node: Node, prepared: Prepared, feeds: Feeds, row: int) -> ExecutionError | None:
    """Give None if the node that failed is no guard."""
    columns, likeliest = columns_behind(node, prepared, feeds), list[Hashable]()
    if guard := read_guard(node.proto):
        if len(columns) > 1 and (likeliest := culprits(node, prepared, feeds, row)):
            columns = [*filter(set(likeliest).__contains__, columns)]
        cause = f"the step {guard.step} refuses {guard.refused}."
        hint = Message(
            "correct that row, or leave it out. If the source model scores it, score such rows ",
            InPython("with the source itself.", "with the source, in Python."),
        )
    elif names := guarded_column_names(node.proto):
        if len(columns) > 1:  # they may share an input, which is a matrix
            named = ([c for c in columns if name in (str(c), f"x{c}")] for name in names)
            columns = next(filter(None, named), columns)
        cause = "its encoder refuses a category that the model was not trained on, or a null."
        hint = Message(_CATEGORY_HINT)
    else:
        return None
    if len(columns) == 1:
        cause += f" The value comes from column {columns[0]!r}."
    elif columns:
        cause += f" The value comes from among the columns {listing(columns)}."
        cause += f" Of those, {likeliest[0]!r} has the most extreme value." if likeliest else ""
    column = columns[0] if len(columns) == 1 else next(iter(likeliest), None)
    cause_in_row = "The model gives no result for " + row_named(row) + ": " + cause
    return ExecutionError(cause_in_row, hint, row=row, column=column)
