"""Follow the columns of X through the nodes of a graph.

A tensor comes from all that its node reads. So a converter that says nothing can make a feature of
one column pass for one of several, but never the other way round. Where a matrix keeps its columns
apart, ``Builder.made_from`` says so.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from onnxtransform._core.types import Array
from onnxtransform._export.fields import Field
from onnxtransform._model import protos
from onnxtransform._model.builder import Builder, Column

CONSTANT, SEVERAL = -1, -2
"""These stand in for the position of a column, for what comes from none or from more than one."""


@dataclass(frozen=True)
class Ancestry:
    """What the columns of a table are, where earlier steps have made it from the user's X."""

    columns: list[str]
    """The names of the columns of X."""
    positions: Array
    """For each column of the table, the position of the column of X that it comes from."""
    means: Array | None
    """The training mean of each, or NaN. It is None if no step's means are the model's."""
    makers: list[str]
    """The name of the step that gave each."""
    names: Callable[[], list[str]]
    """The source's name for each."""
    by_position: bool = False
    """Whether this holds only for an X that has just these columns, and in this order."""


def joined(positions: Iterable[int]) -> int:
    """What something comes from that is computed from all of these."""
    distinct = set(positions) - {CONSTANT}
    return SEVERAL if len(distinct) > 1 else next(iter(distinct), CONSTANT)


class Dependencies:
    """Each node is read once, however often this is asked while the graph grows."""

    def __init__(self, add: Builder, inputs: Iterable[tuple[Field, int]]) -> None:
        self._add, self._read_nodes, self._read_constants = add, 0, 0
        self._of_place: dict[str, dict[int | None, int]] = {}
        for field, position in inputs:
            self._of_place.setdefault(field.tensor, {})[field.place] = position
        self._of_tensor = {name: joined(own.values()) for name, own in self._of_place.items()}

    def positions(self, fields: Iterable[Field]) -> list[int]:
        """The position of the column that each field comes from."""
        self._catch_up()
        return [*map(self._of, fields)]

    def _of(self, column: Column) -> int:
        whole = self._of_tensor.get(column.tensor, SEVERAL)
        places = self._of_place.get(column.tensor)
        return places.get(column.place, whole) if places else whole

    def _catch_up(self) -> None:
        graph, of_tensor = self._add.graph, self._of_tensor
        for each in graph.initializer[self._read_constants :]:
            of_tensor.setdefault(each.name, CONSTANT)
        for node in graph.node[self._read_nodes :]:
            whole = joined(of_tensor.get(name, SEVERAL) for name in protos.reads(node))
            for tensor in protos.writes(node):
                of_tensor[tensor] = whole
                if whole != CONSTANT and (sources := self._add.made_from.get(tensor)):
                    own = [joined(map(self._of, each)) for each in sources]
                    self._of_place[tensor], of_tensor[tensor] = dict(enumerate(own)), joined(own)
                elif node.op_type == "Identity" and node.input[0] in self._of_place:
                    self._of_place[tensor] = self._of_place[node.input[0]]
        self._read_nodes, self._read_constants = len(graph.node), len(graph.initializer)
