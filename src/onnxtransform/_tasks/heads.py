"""Settle what ``Output(pool=, take=, apply=)`` means for a tensor: which axes, and which mask."""

from dataclasses import replace

from onnx import TensorProto

from onnxtransform._core.errors import SchemaError, check_choice
from onnxtransform._core.message import Words, option
from onnxtransform._core.outputs import Head
from onnxtransform._core.types import Shape, TensorType, known_sizes
from onnxtransform._engine.binding import Binding, PaddableBinding, padded
from onnxtransform._engine.feeds import Feeds
from onnxtransform._engine.output import Output
from onnxtransform._engine.prepared import Prepared, Result
from onnxtransform._graph.channels import ChannelsLost, channel_axis
from onnxtransform._graph.tensors import Shapes
from onnxtransform._model.builder import element_type
from onnxtransform._tasks.take import taken_positions

_LENGTHS = (7, 11)
_IDS = (TensorProto.INT32, TensorProto.INT64)
_OPSET_WITH_GATHER_ELEMENTS = 11
_COMPUTED_AS_FLOAT32 = {0, TensorProto.FLOAT16, TensorProto.FLOAT}


def settle_heads(
    prepared: Prepared,
    bindings: list[Binding],
    feeds: Feeds,
    shape: tuple[int, ...],
) -> tuple[dict[str, Head], list[Binding]]:
    """Give a head for each output that asks for one, and the bindings with any masks added."""
    wanted = [result for result in prepared.results if _has_head(result.spec)]
    if not wanted:
        return {}, bindings
    graph, analysis = prepared.graph, prepared.analysis
    # An axis whose size differs between these two follows the size of an input.
    shapes = [
        tuple(
            length if axis in feeds.padded else max(size, 2) * (1 + turn * (axis in feeds.free))
            for axis, size in enumerate(shape)
        )
        for turn, length in enumerate(_LENGTHS)
    ]
    sizes = [analysis.shapes(feeds.batch_shape(s, False).at(feeds.fixed_rows or 1)) for s in shapes]
    heads, by_input = {}, {binding.input: binding for binding in bindings}
    for result in wanted:
        tensor = graph.outputs[result.index]
        builder = _HeadBuilder(
            prepared, result, list(by_input.values()), sizes[0], sizes[1][tensor].shape
        )
        head, masked = builder.head(sizes[0][tensor].element_type)
        if masked:
            mask = masked.mask or graph.namer()(f"{masked.input}_mask")
            by_input[masked.input] = replace(masked, mask=mask)
            head = replace(head, mask=mask, mask_row_axis=masked.row_axis)
        heads[result.name] = head
    return heads, list(by_input.values())


def _has_head(spec: Output) -> bool:
    return bool(spec.pool or spec.apply or spec.take is not None)


class _HeadBuilder:
    def __init__(
        self,
        prepared: Prepared,
        result: Result,
        bindings: list[Binding],
        sizes: Shapes,
        large: Shape | None,
    ) -> None:
        graph, self._shared = prepared.graph, prepared.shared
        self._graph, self._result, self._spec = graph, result, result.spec
        self._tensor = graph.outputs[result.index]
        self._sizes = sizes
        small: Shape | None = sizes[self._tensor].shape
        nodes = graph.upstream([self._tensor])
        read = {self._tensor, *(name for node in nodes for name in node.reads)}
        self._sources = [b for b in bindings if b.columns and read.intersection(b.fed_inputs)]
        declared = result.declared
        if declared is not None and not isinstance(declared, TensorType) and not result.keys:
            raise self._error(f"it is a {declared}", "name a tensor.")
        if small is None or large is None or len(small) != len(large):
            if not isinstance(declared, TensorType) or declared.shape is None:
                raise self._error("its rank is unknown", "name a tensor whose shape is declared.")
            small = known_sizes(declared.shape)
            self._varying = [axis for axis, size in enumerate(small) if size is None and axis]
        else:
            self._varying = [axis for axis, size in enumerate(small) if size != large[axis]]
        self._shape: Shape = small
        self._row_axis = self._find_row_axis()
        self._cell = [axis for axis in range(len(small)) if axis != self._row_axis]
        self._varying = [axis for axis in self._varying if axis in self._cell]

    def _error(self, problem: str, hint: Words) -> SchemaError:
        return SchemaError(f"{self._spec!r} cannot be computed: {problem}.", hint)

    def _find_row_axis(self) -> int | None:
        axis = self._spec.row_axis
        batched = any(binding.is_batched for binding in self._sources)
        if axis is None or not batched or not self._shape:
            return None
        time_major = axis == 0 and self._varying == [0] and len(self._shape) > 2
        return 1 if time_major else axis % len(self._shape)

    def head(self, element: int) -> tuple[Head, PaddableBinding | None]:
        """Give the head, and the binding whose padding it has to leave out."""
        pool, apply, declared = self._spec.pool, self._spec.apply, self._result.declared
        check_choice("pool", pool, (None, "mean", "max", "first", "last", "log_likelihood"))
        check_choice(
            "apply", apply, (None, "softmax", "log_softmax", "sigmoid", "argmax", "normalize")
        )
        element = element or (
            element_type(declared.dtype) if isinstance(declared, TensorType) else 0
        )
        if element == TensorProto.STRING:
            raise self._error("it holds strings", "name a numeric tensor.")
        axes, masked = self._pooled_axes() if pool else ([], None)
        left = [axis for axis in range(len(self._shape)) if axis not in axes]
        ids = self._scored_ids(axes) if pool == "log_likelihood" else None
        left = left[:-1] if ids else left
        take = None if self._spec.take is None else self._taken(left)
        combines = apply not in (None, "sigmoid")
        along = left[-1] if left and combines else None
        several = [axis for axis in self._cell if self._shape[axis] != 1 or axis in self._varying]
        if combines and (along not in several or (take and len(take) == 1)):
            raise self._error(
                "its last axis does not hold several values of one row",
                "a single score per row takes " + option(apply="sigmoid") + ".",
            )
        pools_padding = not masked and any(axis in self._varying for axis in axes)
        head = Head(
            rank=len(self._shape),
            element_type=TensorProto.FLOAT
            if element in _COMPUTED_AS_FLOAT32
            else TensorProto.DOUBLE,
            row_axis=self._row_axis,
            pool=pool,
            axes=tuple(axes),
            apply=apply,
            sees_padding=along in self._varying or pools_padding,
            take=take,
            ids=ids,
        )
        return head, masked

    def _scored_ids(self, axes: list[int]) -> str:
        """Find the input with the tokens whose probabilities the tensor holds."""
        types = {b.input: self._sizes[b.input] for b in self._sources if b.row_axis == 0}
        ids = [
            name
            for name, info in types.items()
            if info.element_type in _IDS and info.shape == self._shape[:2]
        ]
        if len(ids) > 1:  # such as a mask that comes from a column too
            ids = [name for name in ids if "input_ids" in name] or ids
        if len(ids) != 1 or (len(self._shape), self._row_axis, axes) != (3, 0, [1]):
            raise self._error(
                "it needs logits of shape [rows, tokens, vocabulary], from one input of token ids",
                "name a decoder's logits, and feed it with Text.",
            )
        if self._graph.opset < _OPSET_WITH_GATHER_ELEMENTS:
            raise self._error("the model's opset is below 11", "export it with a newer one.")
        return ids[0]

    def _taken(self, left: list[int]) -> tuple[int, ...]:
        size = self._shape[left[-1]] if left and left[-1] in self._cell else None
        if not size or left[-1] in self._varying:
            raise self._error("its last axis has no fixed size to take from", "leave out take.")
        found = [*filter(None, (each.vocabulary(self._shared) for each in self._sources))]
        return taken_positions(self._spec, size, found[0] if len(found) == 1 else None)

    def _pooled_axes(self) -> tuple[list[int], PaddableBinding | None]:
        cell, shape = self._cell, self._shape
        candidates = padded(self._sources)
        if len(candidates) > 1:
            raise self._error("it depends on several padded inputs", "pool inside the model.")
        if candidates:
            (binding,) = candidates
            fixed = binding.shape[0]
            tokens = [a for a in cell if shape[a] == fixed][:1] if fixed else self._varying
            if not tokens or (len(tokens) > 1 and shape[tokens[0]] is not None):
                raise self._error(
                    f"it has {'more than one' if tokens else 'no'} axis that runs over the tokens "
                    f"of input {binding.input!r}",
                    "leave out pool, or name a tensor with a vector per token.",
                )
            # After a stride, the mask no longer says which positions are real.
            return tokens[:1], binding if shape[tokens[0]] in (fixed or _LENGTHS[0], None) else None
        if self._varying and None not in (shape[axis] for axis in cell):
            return self._varying, None
        if len(cell) < 2:
            raise self._error("it has no axis of tokens or pixels", "leave out pool.")
        known = {b.input: b.channel_axis for b in self._sources if b.channel_axis is not None}
        try:
            channel = channel_axis(self._graph, self._tensor, self._sizes, known)
        except ChannelsLost:
            raise self._error(
                "after a reshape, it is unclear which axis holds the channels",
                "name a tensor from before that reshape.",
            ) from None
        if channel is None or channel % len(shape) not in cell:
            channel = cell[-1] if len(cell) == 2 else cell[0]
        return [axis for axis in cell if axis != channel % len(shape)], None
