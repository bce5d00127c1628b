"""A decoder that scores whole texts needs no cache, so its inputs for one are fed empty."""

from collections.abc import Iterable

import numpy as np

from onnxtransform._core.types import TensorType, known_sizes
from onnxtransform._engine.prepared import Prepared
from onnxtransform._graph.kv_caches import PAST
from onnxtransform._inputs.tabular.spec import Constant

_SWITCH = "use_cache_branch"


def empty_caches(prepared: Prepared, unfed: Iterable[str]) -> dict[str, Constant]:
    found: dict[str, Constant] = {}
    for name in unfed:
        kind = prepared.input_types[name]
        if not isinstance(kind, TensorType) or kind.shape is None:
            continue
        sizes = known_sizes(kind.shape)
        if name == _SWITCH and kind.dtype == bool:
            found[name] = Constant(np.zeros([size or 1 for size in sizes], bool))
        elif PAST.fullmatch(name) and len(sizes) == 4 and sizes[2] is None:
            heads, depth = (
                (sizes[1], sizes[3]) if sizes[1] and sizes[3] else _head_sizes(prepared, name)
            )
            if heads and depth:
                found[name] = Constant(np.zeros((heads, 0, depth), kind.dtype), row_axis=0)
    return found


def _head_sizes(prepared: Prepared, name: str) -> tuple[int | None, int | None]:
    """Where the input leaves them open, the attention that reads it shows them."""
    shapes = {
        each: tuple(size or 1 for size in known_sizes(kind.shape))
        for each, kind in prepared.input_types.items()
        if isinstance(kind, TensorType) and kind.shape is not None
    }
    for node in prepared.graph.consumers.get(name, ()):
        is_known = node.contrib == "GroupQueryAttention" and node.outputs[0]
        if is_known and (result := prepared.analysis.shapes(shapes)[node.outputs[0]].shape):
            return node.attribute("kv_num_heads"), result[2] // node.attribute("num_heads")
    return None, None
