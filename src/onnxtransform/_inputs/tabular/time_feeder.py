"""Feed a column of dates or durations to an export."""

from typing import TYPE_CHECKING, Any

import numpy as np

from onnxtransform._cells import cells as c
from onnxtransform._core.batch_shape import InputShape
from onnxtransform._core.columns import DictColumn, Piece, Rows, single_columns
from onnxtransform._core.errors import SchemaError
from onnxtransform._core.notices import Notices
from onnxtransform._engine.binding import Slot
from onnxtransform._engine.feeder import Feeder
from onnxtransform._inputs.tabular.casters.times import TimeCaster

if TYPE_CHECKING:
    from onnxtransform._inputs.tabular.tensor import TensorBinding


class TimeFeeder(Feeder["TensorBinding"]):
    def __init__(
        self,
        binding: "TensorBinding",
        slot: Slot,
        pieces: list[Piece],
        notices: Notices,
        caster: TimeCaster,
    ) -> None:
        super().__init__(binding, slot, notices)
        if binding.fill is not None or binding.categories or binding.widths != (0,):
            raise SchemaError(
                f"Model input {binding.input!r} takes one column of {caster.time} as it is.",
                "bind such a column, without a fill or categories.",
            )
        ((self._name, self._values),), self._caster = single_columns(pieces), caster
        self._takes_text = isinstance(pieces[0], DictColumn) and caster.time.kind == "timestamp"

    def feed(self, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        with self.blaming(self._name, rows):
            cast = self._caster.cast_with_texts if self._takes_text else self._caster.cast
            ticks = cast(c.take(self._values, rows))
        return {self.binding.input: self.place(np.ascontiguousarray(ticks).reshape(-1, 1))}

    def described_input(self) -> str:
        return "a date input" if self._caster.time.kind == "timestamp" else "a duration input"

    def blank(self, count: int, shape: tuple[int, ...]) -> dict[str, Any]:
        return {self.binding.input: self.place(np.zeros((count, 1), np.int64))}

    def input_shapes(self, shape: tuple[int, ...]) -> list[InputShape]:
        return [InputShape(self.binding.input, (1,), self.binding.row_axis)]
