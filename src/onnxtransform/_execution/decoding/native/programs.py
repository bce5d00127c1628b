"""Turn a decoding program into the token programs that store and recall keys and values."""

import functools
from dataclasses import replace

from onnxtransform._execution.transformer.decoding_program import SOURCE, DecodingProgram
from onnxtransform._execution.transformer.layout import Layout
from onnxtransform._execution.transformer.linears import Dense
from onnxtransform._execution.transformer.matrices import (
    Activation,
    ColumnRange,
    Heads,
    Matrix,
    MatrixKind,
    in_order,
)

_COLUMN_BYTES = 24  # a scale and a zero point: as stored, and in two kernels
_SELECTED = 2
"""The level of the tokens whose logits are wanted. The source's is no longer needed by then."""


class _Cache:
    """Gives each pair of keys and values its place."""

    def __init__(self) -> None:
        self.stores: dict[tuple[ColumnRange, ColumnRange, int], Matrix] = {}
        self.floats = 0
        """The floats that each token has."""

    def store(self, keys: ColumnRange, values: ColumnRange, heads: int) -> Matrix:
        if (key := (keys, values, heads)) not in self.stores:
            sizes = heads, self.floats
            self.stores[key] = Matrix(MatrixKind.STORE, (keys, values), 1, keys.matrix.level, sizes)
            self.floats += keys.width + values.width
        return self.stores[key]


class Programs:
    """The trunk runs on a pass's tokens, and the head turns some of its results into logits."""

    def __init__(self, program: DecodingProgram) -> None:
        self.program, self._own, self._source = program, _Cache(), _Cache()
        self.biases = list(program.by_distance)
        new: dict[Matrix, Matrix] = {}
        for matrix in in_order([program.logits]):
            inputs = (part._replace(matrix=new[part.matrix]) for part in matrix.inputs)
            new[matrix] = self._cached(matrix.reading(*inputs))
        self.logits, hidden = _head_of(new[program.logits])
        self.hidden = hidden._replace(matrix=self._selected(hidden.matrix))
        self.trunk, self.head = Layout([self.hidden.matrix]), Layout([self.logits])
        self.own_floats, self.source_floats = self._own.floats, self._source.floats
        stores = {str(n): each for n, each in enumerate(self._source.stores.values())}
        self.encoder = replace(program.encoder, results=stores) if program.encoder else None
        self.layouts = [self.trunk, self.head, *([self.encoder.layout] if self.encoder else [])]
        self.linears = list(dict.fromkeys(each for one in self.layouts for each in one.linears))
        """Those of a pass come first, in the order of their use."""
        self.pass_linears = len({*self.trunk.linears, *self.head.linears})

    @property
    def is_projection(self) -> bool:
        """Whether the head is one multiplication, so that some columns can be computed alone."""
        logits = self.logits
        return logits.kind == MatrixKind.LINEAR and logits.sizes == (Activation.NONE,)

    @functools.cached_property
    def vector_bytes(self) -> int:
        """Gains, biases and each column's scale are held here, and by the native programs."""
        matrices = (each for layout in self.layouts for each in layout.computed)
        vectors = sum(v.nbytes for m in matrices for v in (m.gain, m.bias) if v is not None)
        scaled = (e for e in self.linears if isinstance(e, Dense) and e.stored.scales is not None)
        return 2 * vectors + _COLUMN_BYTES * sum(each.columns for each in scaled)

    @functools.cached_property
    def position_floats(self) -> int:
        """The floats that each position has in tables."""
        entries = (e.width for e in self.trunk.entries if e.array in self.program.by_position)
        recalls = (each for each in self.trunk.computed if each.kind == MatrixKind.RECALL)
        return sum(entries) + len(self.biases) * max((e.sizes[0] for e in recalls), default=0)

    def _cached(self, matrix: Matrix) -> Matrix:
        if matrix.kind == MatrixKind.QUANTIZE_SEQUENCES:
            return replace(matrix, kind=MatrixKind.QUANTIZE_TOKENS)
        if matrix.kind != MatrixKind.ATTEND:
            return matrix
        (query, keys, values), heads = matrix.inputs, Heads(*matrix.sizes)
        is_own = keys.matrix.level != SOURCE
        assert is_own == bool(heads.window)
        if is_own:
            store = self._own.store(keys, values, heads.keys)
        else:
            store = self._source.store(self._encoded(keys), self._encoded(values), heads.keys)
        bias = self.biases.index(matrix.array) + 1 if matrix.array else 0
        sizes = heads.queries, *store.sizes, heads.window, heads.zero_for, bias, False
        inputs = (query, store.whole) if is_own else (query,)
        return Matrix(MatrixKind.RECALL, inputs, matrix.width, matrix.level, sizes, matrix.number)

    def _encoded(self, part: ColumnRange) -> ColumnRange:
        assert self.program.encoder
        return part._replace(matrix=self.program.encoder.results[part.matrix.array])

    def _selected(self, result: Matrix) -> Matrix:
        """Compute for the selected tokens alone all that no key or value depends on."""
        for_all = set(in_order(self._own.stores.values()))
        new: dict[Matrix, Matrix] = {}
        for matrix in in_order([result]):
            if matrix.kind == MatrixKind.STORE:
                new[matrix] = matrix
            elif matrix in for_all or matrix.kind == MatrixKind.ENTRY:
                new[matrix] = Matrix(MatrixKind.SELECT, (matrix.whole,), matrix.width, _SELECTED)
            else:
                inputs = tuple(part._replace(matrix=new[part.matrix]) for part in matrix.inputs)
                recalls = matrix.kind == MatrixKind.RECALL
                sizes = (*matrix.sizes[:-1], True) if recalls else matrix.sizes
                new[matrix] = replace(matrix, inputs=inputs, level=_SELECTED, sizes=sizes)
        return new[result]


def _head_of(logits: Matrix) -> tuple[Matrix, ColumnRange]:
    """Cut before the last multiplication. Give the logits of an entry, and what that stands for."""
    chain: list[Matrix] = []
    hidden = logits.whole
    while hidden.is_whole and len(hidden.matrix.inputs) == 1 and not (chain and chain[-1].linear):
        if not (hidden.matrix.linear or hidden.matrix.kind.is_rowwise):
            break
        chain.append(hidden.matrix)
        (hidden,) = hidden.matrix.inputs
    head = Matrix(MatrixKind.ENTRY, (), hidden.width, logits.level)
    for matrix in reversed(chain):
        head = matrix.reading(head.whole)
    return head, hidden
