"""Programs that store and recall keys and values, with arguments that are nearly right."""

from pathlib import Path
from random import Random

import numpy as np

from fuzz.native import REFUSALS, Arguments
from fuzz.tokens import Rarely, changed, entry
from onnxtransform import _native
from onnxtransform._execution.transformer.layout import Layout
from onnxtransform._execution.transformer.matrices import CAUSAL, Matrix, MatrixKind

_SLOTS = 3


class MoreRarely(Rarely):
    def number(self, right: int) -> int:
        return super().number(right) if self.random.random() < 0.3 else right


def _integers(a: Arguments, values: list[int]) -> np.ndarray:
    """At most one of them is wrong."""
    if values:
        at = a.random.randrange(len(values))
        values[at] = a.number(values[at])
    return np.array(values, np.int64)


def _cache(a: Arguments, floats: int, tokens: int) -> tuple[np.ndarray, np.ndarray]:
    width = -(-tokens // _native.PAGE_TOKENS)
    pages = a.pick([1, width, width * _SLOTS])
    shared = [a.random.randrange(pages) for _ in range(width)]
    table = [a.pick([each] * 7 + [pages - 1]) for _ in range(_SLOTS) for each in shared]
    memory = a.array(pages, floats * _native.PAGE_TOKENS)
    return memory, _integers(a, table).astype(np.int32).reshape(_SLOTS, -1)


def _run(a: Arguments) -> None:
    groups, depth, width = a.pick([1, 2, 3]), a.size(), a.size()
    heads, place = groups * a.pick([1, 1, 3, 7, 50]), a.pick([0, 5])
    window, is_selected = a.pick([0, 1, 5, 70, CAUSAL]), a.pick([False, True])
    has_bias = window > 0 and a.pick([False, True])
    query = entry(a, heads * depth)
    if is_selected:
        query = Matrix(MatrixKind.SELECT, (query,), query.width, 2).whole
    pair = entry(a, groups * depth), entry(a, groups * width)
    store = Matrix(MatrixKind.STORE, pair, 1, 1, (groups, place))
    sizes = heads, groups, place, window, a.pick([0, 1, 2]), int(has_bias), int(is_selected)
    inputs = a.pick([(query,), (query, store.whole)])
    result = Matrix(MatrixKind.RECALL, inputs, heads * width, 1 + is_selected, sizes, 0.5)
    layout = Layout([result])
    program = _native.TokenProgram(
        changed(a, layout.instructions()), [], changed(a, layout.floats), a.kernels()
    )

    longest, slots, positions = a.pick([1, 16, 17, 64, 150]), [], []
    for _ in range(a.pick([0, 1, 2, 5])):
        span = range(a.random.randrange(longest), longest)[: a.pick([1, 1, 20])]
        slots += [a.random.randrange(_SLOTS)] * len(span)
        positions += span
    selected = [each for each in range(len(slots)) if a.pick([False, True])]
    lengths = [a.random.randint(1, longest) for _ in range(_SLOTS)]
    own, source = (_cache(a, place + groups * (depth + width), longest) for _ in range(2))
    cached = _native.Pass(
        own,
        a.pick([source] * 9 + [None]),
        *(_integers(a, each) for each in (slots, positions, selected, lengths)),
        a.pick([[a.array(heads, longest)]] * 9 + [[]]),
    )
    rows = [1, len(slots), len(selected)][: len(layout.floats)]
    starts = [_integers(a, [0, each]) for each in rows]
    arena = a.array(int(np.dot(rows, layout.floats)))
    program.run(
        arena, starts, [], [], a.pool(), a.pick([True, False]), a.pick([cached] * 19 + [None])
    )


def decoding(random: Random, folder: Path) -> bool:
    try:
        _run(MoreRarely(random, folder))
    except REFUSALS:
        return False
    return True
