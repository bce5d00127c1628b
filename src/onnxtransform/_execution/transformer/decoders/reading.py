"""Make a decoding program of a decoder's graphs, or say why ONNX Runtime must generate."""

from dataclasses import replace

from onnxtransform._execution.not_native import NotNative
from onnxtransform._execution.transformer.decoders import masks, probes
from onnxtransform._execution.transformer.decoders.cuts import Cuts
from onnxtransform._execution.transformer.decoders.encoders import EncoderReading
from onnxtransform._execution.transformer.decoders.entries import Entries
from onnxtransform._execution.transformer.decoders.obstacles import Declined, native_view
from onnxtransform._execution.transformer.decoders.reader import NEW_SIZES, DecoderReader
from onnxtransform._execution.transformer.decoding_program import (
    NEW_TOKENS,
    SOURCE,
    DecodingProgram,
)
from onnxtransform._execution.transformer.matrices import (
    CAUSAL,
    ColumnRange,
    Heads,
    Matrix,
    MatrixKind,
    in_order,
)
from onnxtransform._execution.transformer.patterns.pooling import last_position
from onnxtransform._execution.transformer.patterns.table import INVALID_NODE, read_graph
from onnxtransform._execution.transformer.patterns.views import ROWS, Size
from onnxtransform._execution.transformer.reasons import Unsupported, require
from onnxtransform._graph.decoder_signature import Part, Signature

_BY_TOKEN = (MatrixKind.LINEAR, MatrixKind.QUANTIZE_SEQUENCES)


def read_decoding(signature: Signature) -> DecodingProgram | NotNative:
    """Read the graph that takes a prompt. One that is causal also defines each later step."""
    try:
        return _read(signature)
    except Declined as declined:
        return declined.reason
    except Unsupported as reason:
        return NotNative("model", reason.explanation)
    except INVALID_NODE as error:
        return NotNative("model", f"its masks or positions cannot be computed ({error})")


def _read(signature: Signature) -> DecodingProgram:
    part = signature.start.keeping_logits(0)
    require("ids" in part.inputs, "its logits do not depend on its tokens")
    require(not part.sizes(part.inputs["ids"])[1], "it takes a fixed number of tokens")
    encoder = signature.encoder and EncoderReading(signature, signature.encoder)
    reader = _reader(signature, part, encoder.source if encoder else probes.SOURCE)
    reasons = read_graph(reader, part.graph.nodes)
    view = native_view(reader, reasons, part.result or "")
    require(len(view.axes) == 3 and view.axis_of(ROWS) == 0, "its logits have other axes")
    every = in_order([reader.dense(view.vectors).matrix])
    _require_growing_caches(reader, every)
    crossing = list(dict.fromkeys(_parts_of_source(reader, every)))
    step, names = encoder.step(crossing) if encoder and crossing else (None, {})
    sources = {m: Matrix(MatrixKind.ENTRY, (), m.width, SOURCE, array=n) for m, n in names.items()}
    return _Pass(reader, sources).program(every)._replace(encoder=step)


def _reader(signature: Signature, part: Part, source: Size) -> DecoderReader:
    past = (0, 0) if signature.first else probes.PAST
    sizes = zip(probes.NEW, past, source, probes.rows_of(part), strict=True)
    feeds = [signature.shapes(part, *each) for each in sizes]
    return DecoderReader(probes.GivenProbes(part.analysis, feeds), part, source)


def _require_growing_caches(reader: DecoderReader, every: list[Matrix]) -> None:
    """Check that each cache which the graph gives is the one it took, with the new tokens."""
    presents = {name: reader.part.present.get(cache) for cache, name in reader.part.past.items()}
    for matrix in filter(reader.joined.__contains__, every):
        name = presents[matrix.array] or ""
        require(
            reader.views.get(name) == reader.joined[matrix],
            f"{name!r} is not {matrix.array!r} with the keys or values that an attention adds",
        )


def _parts_of_source(reader: DecoderReader, every: list[Matrix]) -> list[Matrix]:
    source = reader.source_level
    readers = (each for each in every if reader.levels.first(each.level) != source)
    return [
        p.matrix for m in readers for p in m.inputs if reader.levels.first(p.matrix.level) == source
    ]


class _Pass:
    """Turns the matrices that were read into those of a pass, which has no caches or masks."""

    def __init__(self, reader: DecoderReader, sources: dict[Matrix, Matrix]) -> None:
        self._reader, self._sources, self._entries = reader, sources, Entries(reader)
        self._new: dict[Matrix, Matrix] = {}
        self._masks: dict[tuple[str, int, bool], masks.CausalMask] = {}
        self._open: set[str] = set()
        self._cuts: list[Cuts] = []

    def program(self, every: list[Matrix]) -> DecodingProgram:
        reader, entries = self._reader, self._entries
        own = [
            each
            for each in every
            if each not in reader.joined and reader.levels.first(each.level) != reader.source_level
        ]
        # The masks are checked only as far as the tables of positions reach, so those come first.
        for matrix in sorted(own, key=lambda each: each.kind != MatrixKind.ENTRY):
            self._new[matrix] = self._converted(matrix)
        require(every[-1] in self._new and entries.by_token, "its logits do not follow its tokens")
        limits = [*entries.limits, *(each.limit for each in self._masks.values() if each.limit)]
        formulas = (each.formulas for each in [*entries.cuts, *self._cuts])
        constants = {name: value for each in formulas for name, value in each.constants.items()}
        return DecodingProgram(
            logits=self._new[every[-1]],
            by_token=entries.by_token,
            by_position=entries.by_position,
            by_distance={str(key): each.bias for key, each in self._masks.items() if each.bias},
            positions=min(limits, default=None),
            constant_bytes=sum(each.nbytes for each in constants.values()),
            pair_bytes=max((each.pair_bytes for each in self._masks.values()), default=0),
        )

    def _part(self, part: ColumnRange) -> ColumnRange:
        require(part.matrix in self._new, "something other than an attention reads a cache")
        return part._replace(matrix=self._new[part.matrix])

    def _converted(self, matrix: Matrix) -> Matrix:
        reader, kind = self._reader, matrix.kind
        if matrix.per_token or kind == MatrixKind.ENTRY:
            is_new = reader.sizes(reader.plain(matrix)) == NEW_SIZES
            require(is_new, "it computes with the keys or values of earlier tokens again")
        if kind == MatrixKind.ENTRY:
            return self._entries.matrix(matrix.array, matrix.width)
        if kind == MatrixKind.ATTEND:
            return self._attention(matrix)
        if kind == MatrixKind.GATHER:
            return self._last_token(matrix)
        require(kind.is_rowwise or kind in _BY_TOKEN, "it mixes its tokens outside an attention")
        return replace(matrix, inputs=tuple(map(self._part, matrix.inputs)), level=NEW_TOKENS)

    def _last_token(self, matrix: Matrix) -> Matrix:
        """A graph that gives the logits of its last token alone gives those of each in turn."""
        part = self._part(*matrix.inputs)
        is_last = self._reader.arrays.formulas[matrix.position] == (last_position, ("", NEW_SIZES))
        require(is_last, "it gives the logits of another token than the last")
        return (
            part.matrix
            if part.is_whole
            else Matrix(MatrixKind.AFFINE, (part,), part.width, NEW_TOKENS)
        )

    def _attention(self, matrix: Matrix) -> Matrix:
        reader, heads = self._reader, Heads(*matrix.sizes)
        require(not matrix.relatives, "an attention multiplies with a table of distances")
        query, *others = matrix.inputs
        if all(part.matrix in self._sources for part in others):
            if matrix.array and matrix.array not in self._open:
                masks.require_open(Cuts(reader, matrix.array, "a mask"))
                self._open.add(matrix.array)
            others, bias = [part._replace(matrix=self._sources[part.matrix]) for part in others], ""
        else:
            others = [self._part(self._new_part(part)) for part in others]
            window, bias = self._causal(matrix.array, heads)
            heads = heads._replace(window=window)
        inputs = self._part(query), *others
        return replace(matrix, inputs=inputs, level=NEW_TOKENS, sizes=heads, array=bias)

    def _new_part(self, part: ColumnRange) -> ColumnRange:
        """Give the keys or values of the new tokens, from those that an attention reads."""
        if not self._reader.has_past:
            return part
        require(part.matrix in self._reader.joined, "an attention does not read a cache as it is")
        (new,) = part.matrix.inputs
        return ColumnRange(new.matrix, new.first + part.first, part.width)

    def _causal(self, array: str, heads: Heads) -> tuple[int, str]:
        """Give an attention's window, and the name of its bias if it has one."""
        if not array:
            require(heads.window, "an attention's mask is not causal")
            return heads.window, ""
        if (key := (array, heads.queries, bool(heads.window))) not in self._masks:
            cuts, most = (
                Cuts(self._reader, array, "a mask"),
                min(self._entries.limits, default=None),
            )
            self._masks[key] = masks.read_causal(cuts, *key[1:], most)
            self._cuts += [cuts] if self._masks[key].bias else []
        mask = self._masks[key]
        return min(mask.window, heads.window or CAUSAL), str(key) if mask.bias else ""
