"""A binding says how one model input is fed. Each kind has a module, with its class and feeder."""

from typing import Any

from onnxtransform._bindings.binding import Binding
from onnxtransform._bindings.constant import ConstantBinding
from onnxtransform._bindings.image import ImageBinding
from onnxtransform._bindings.maps import MapBinding
from onnxtransform._bindings.ragged import RaggedBinding
from onnxtransform._bindings.tensor import TensorBinding
from onnxtransform._bindings.text import TextBinding
from onnxtransform._bindings.values import ValueBinding

_CLASSES: tuple[type[Binding], ...] = (
    ConstantBinding,
    ImageBinding,
    MapBinding,
    RaggedBinding,
    TensorBinding,
    TextBinding,
    ValueBinding,
)


def binding_from_plain(plain: dict[str, Any]) -> Binding:
    """The reverse of ``Binding.to_plain``."""
    (kind,) = (each for each in _CLASSES if each.kind == plain["kind"])
    return kind(**{name: value for name, value in plain.items() if name != "kind"})
