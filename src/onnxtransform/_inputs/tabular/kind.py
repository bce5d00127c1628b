"""The kind of input that ``Input`` and ``Constant`` stand for, and so does a column's name."""

from collections.abc import Mapping

from onnxtransform._engine.binding import Binding
from onnxtransform._inputs.kind import Context, Kind
from onnxtransform._inputs.tabular.constant import ConstantBinding
from onnxtransform._inputs.tabular.maps import MapBinding
from onnxtransform._inputs.tabular.matching import Matcher
from onnxtransform._inputs.tabular.ragged import RaggedBinding
from onnxtransform._inputs.tabular.spec import Constant, Input
from onnxtransform._inputs.tabular.tensor import TensorBinding
from onnxtransform._inputs.tabular.values import ValueBinding


class _TabularKind(Kind):
    sources = Input, Constant
    bindings = ConstantBinding, MapBinding, RaggedBinding, TensorBinding, ValueBinding

    def bind(self, sources: Mapping[str, Input | Constant], context: Context) -> list[Binding]:
        matcher = Matcher(context)
        return [matcher.as_given(name, source) for name, source in sources.items()]


KIND = _TabularKind()
