from dataclasses import dataclass

import numpy as np

from onnxtransform._core.batch_shape import InputShape
from onnxtransform._core.columns import single_columns
from onnxtransform._core.spec import Source
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.feeder import Feeder
from onnxtransform._inputs.kind import Kind


@dataclass(frozen=True, repr=False)
class Angle(Source):
    column: str


@dataclass(frozen=True, eq=False, kw_only=True)
class AngleBinding(Binding):
    kind = "angle"

    def feeder(self, slot, pieces, notices):
        return AngleFeeder(self, slot, notices, np.asarray(single_columns(pieces)[0].values))


class AngleFeeder(Feeder):
    def __init__(self, binding, slot, notices, degrees):
        super().__init__(binding, slot, notices)
        self._degrees = degrees

    def feed(self, rows, shape):
        radians = np.radians(self._degrees[rows])
        return {self.binding.input: np.column_stack([np.sin(radians), np.cos(radians)]).astype("f")}

    def blank(self, count, shape):
        return {self.binding.input: np.zeros((count, 2), "f")}

    def input_shapes(self, shape):
        return [InputShape(self.binding.input, (2,), 0)]


class Angles(Kind):
    sources, bindings, usual_input = (Angle,), (AngleBinding,), "direction"

    def bind(self, sources, context):
        return [
            AngleBinding(input=name, columns=tuple(context.columns(name, each.column)), row_axis=0)
            for name, each in sources.items()
        ]


KIND = Angles()
