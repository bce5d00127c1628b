"""A decoder that scores whole texts needs no cache, so its inputs for one are fed empty."""

from collections.abc import Iterable

import numpy as np

from onnxtransform._core.types import TensorType, known_sizes
from onnxtransform._engine.prepared import Prepared
from onnxtransform._graph.kv_caches import PAST, SWITCH, head_sizes
from onnxtransform._inputs.tabular.spec import Constant


def empty_caches(prepared: Prepared, unfed: Iterable[str]) -> dict[str, Constant]:
    found: dict[str, Constant] = {}
    for name in unfed:
        kind = prepared.input_types[name]
        if not isinstance(kind, TensorType) or kind.shape is None:
            continue
        sizes = known_sizes(kind.shape)
        if name == SWITCH and kind.dtype == bool:
            found[name] = Constant(np.zeros([size or 1 for size in sizes], bool))
        elif PAST.fullmatch(name) and len(sizes) == 4 and sizes[2] is None:
            heads, depth = head_sizes(prepared.analysis, name)
            if heads and depth:
                found[name] = Constant(np.zeros((heads, 0, depth), kind.dtype), row_axis=0)
    return found
