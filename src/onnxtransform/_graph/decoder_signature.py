"""What each input and output of a decoder's graphs stands for. Any other input is refused."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
import onnx

from onnxtransform._core.errors import ModelError, listing
from onnxtransform._core.types import (
    SMALL_FLOATS,
    DType,
    Shape,
    TensorType,
    known_sizes,
    type_from_proto,
)
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.kv_caches import SWITCH, head_sizes
from onnxtransform._graph.rewrites.branches import take_known_branches
from onnxtransform._graph.rewrites.declared_shapes import forget_declared_shapes
from onnxtransform._graph.rewrites.select import select_outputs

Role = Literal[
    "ids",
    "mask",
    "positions",
    "cache positions",
    "kept logits",
    "features",
    "states",
    "source mask",
]
"""In a decoder, the "mask" covers the past and the new tokens, and "states" are the encoder's."""

IDS, FEATURES, LOGITS = "input_ids", "input_features", "logits"
_ENCODER_ROLES: Mapping[str, Role] = {
    IDS: "ids",
    "attention_mask": "mask",
    FEATURES: "features",
    "audio_features": "features",
}
ROW_INPUTS = tuple(name for name, role in _ENCODER_ROLES.items() if role != "mask")
"""The names of the input that takes a row, in an encoder or in a decoder without one."""
_SHARED_ROLES: Mapping[str, Role] = {
    IDS: "ids",
    "position_ids": "positions",
    "cache_position": "cache positions",
    "num_logits_to_keep": "kept logits",
}
_DECODER_ROLES: Mapping[str, Role] = {**_SHARED_ROLES, "attention_mask": "mask"}
# Behind an encoder, exporters have used "attention_mask" for either side, so it is left out.
_ROLES_BEHIND_ENCODER: Mapping[str, Role] = {
    **_SHARED_ROLES,
    "decoder_input_ids": "ids",
    "decoder_attention_mask": "mask",
    "encoder_hidden_states": "states",
    "encoder_attention_mask": "source mask",
}
_STATES = ("last_hidden_state", "hidden_states", "encoder_hidden_states")
_RANKS: Mapping[Role, tuple[int, ...]] = {
    "cache positions": (1,),
    "kept logits": (0, 1),
    "features": (3,),
    "states": (3,),
}
_DOTTED = r"\.(?P<layer>\d+)\.(?:(?P<side>decoder|encoder)\.)?(?P<part>key|value)"
_JOINED = r"_(?P<part>key|value)_(?:(?P<side>self|cross)_)?(?P<layer>\d+)"
_PAST = "past_key_values" + _DOTTED, "past" + _JOINED
_PRESENT = "present(?:_key_values)?" + _DOTTED, "present" + _JOINED
_CONVERT = "convert the original model with convert(), or export it again with optimum."


class Cache(NamedTuple):
    """One layer's keys or values, of the shape [rows, heads, tokens, depth]."""

    cross: bool
    """Whether they are those of the encoder's states."""
    layer: int
    part: str
    """This is "key" or "value"."""


@dataclass(frozen=True)
class Part:
    """A graph, or one branch of a merged decoder. It has only the inputs and outputs named here."""

    analysis: Analysis
    inputs: Mapping[Role, str]
    past: Mapping[Cache, str]
    present: Mapping[Cache, str]
    result: str | None
    """This is a decoder's logits. An encoder's states are left out if no decoder reads them."""

    @property
    def graph(self) -> Graph:
        return self.analysis.graph

    def type_of(self, name: str) -> TensorType:
        kind = type_from_proto(self.graph.inputs[name], name)
        assert isinstance(kind, TensorType)
        return kind

    def dtype(self, name: str) -> DType:
        return self.type_of(name).dtype

    def sizes(self, name: str) -> Shape:
        return known_sizes(self.type_of(name).shape or ())

    @property
    def takes_one_token(self) -> bool:
        """Whether it is a step that declares so. Such a graph needs no causal mask."""
        is_step = any(not cache.cross for cache in self.past)
        return is_step and "ids" in self.inputs and self.sizes(self.inputs["ids"])[1] == 1

    def keeping_logits(self, count: int) -> "Part":
        """Where an input asks for the logits of so many last tokens, settle it. 0 means all."""
        if not (name := self.inputs.get("kept logits")):
            return self
        value = np.full((1,) * len(self.sizes(name)), count, self.dtype(name))
        stored = {**self.graph.initializers, name: onnx.numpy_helper.from_array(value, name)}
        graph = select_outputs(replace(self.graph, initializers=stored), self.graph.outputs, ())
        inputs = {role: each for role, each in self.inputs.items() if each != name}
        return replace(self, analysis=self.analysis.of(graph), inputs=inputs)


@dataclass(frozen=True)
class Signature:
    """It has ``first`` or ``step``, or both. With ``first`` alone, the decoder keeps no cache."""

    encoder: Part | None
    first: Part | None
    """This decoder reads no keys and values of its own, so it starts a sequence."""
    step: Part | None
    """This one continues from them. Beside ``first``, it may be right for only one new token."""
    heads: Mapping[Cache, tuple[int, int]] = field(default_factory=dict)
    """Each cache that is read has this number of heads, and this depth."""
    state_width: int = 0
    vocabulary: int = 0

    @property
    def start(self) -> Part:
        """The decoder that takes a prompt."""
        part = self.first or self.step
        assert part
        return part

    @property
    def parts(self) -> list[Part]:
        return [each for each in (self.encoder, self.first, self.step) if each]

    def runs_by_token(self, part: Part) -> bool:
        """Whether the part is only known to be right for one new token."""
        return part is self.step and (self.first is not None or part.takes_one_token)

    def shapes(
        self, part: Part, tokens: int, past: int = 0, source: int = 0, rows: int = 1
    ) -> dict[str, tuple[int, ...]]:
        """Give the inputs' shapes. For a decoder, ``source`` counts the encoder's states."""
        of_roles: Mapping[Role, Shape] = {
            "ids": (rows, tokens),
            "mask": (rows, past + tokens),
            "positions": (rows, tokens),
            "cache positions": (tokens,),
            "states": (rows, source, self.state_width),
            "source mask": (rows, source),
        }
        found: dict[str, tuple[int, ...]] = {}
        for role, name in part.inputs.items():
            declared = part.sizes(name)
            if role == "features":
                wanted: Shape = rows, declared[1], declared[2] or tokens
            else:
                wanted = of_roles.get(role, declared)
            found[name] = tuple(1 if size is None else size for size in wanted)
        for cache, name in part.past.items():
            heads, depth = self.heads[cache]
            found[name] = rows, heads, source if cache.cross else past, depth
        return found

    def states_for(self, source_length: int) -> int:
        """Give the number of states that the encoder makes of so many tokens or frames."""
        if not (encoder := self.encoder):
            return 0
        if "ids" in encoder.inputs:
            return source_length
        shapes = encoder.analysis.shapes(self.shapes(encoder, source_length))
        name, axis = (encoder.result, 1) if encoder.result else (min(encoder.present.values()), 2)
        return (shapes[name].axes or (None,) * 3)[axis] or source_length


def is_decoder(graph: Graph) -> bool:
    """Tell whether it gives logits for each token. An encoder with a head for words does too."""
    return LOGITS in graph.outputs and any(
        _ROLES_BEHIND_ENCODER.get(n) == "ids" for n in graph.inputs
    )


def has_cache(graph: Graph) -> bool:
    return is_decoder(graph) and bool(
        _caches(graph.inputs, _PAST) or _caches(graph.outputs, _PRESENT)
    )


def read_signature(analyses: Iterable[Analysis]) -> Signature:
    """The graphs are a decoder in one file or two, and its encoder if it has one, in any order."""
    analyses = list(analyses)
    decoders = [each for each in analyses if is_decoder(each.graph)]
    encoders = [each for each in analyses if each not in decoders]
    if not decoders or encoders[1:]:
        raise ModelError(
            f"The model {encoders[0].graph.model.files} is no decoder, which takes {IDS!r} and "
            f"gives {LOGITS!r}. It gives {listing(encoders[0].graph.outputs)}.",
            "pass the folder or the hf:// address of a language model.",
        )
    roles = _ROLES_BEHIND_ENCODER if encoders else _DECODER_ROLES
    parts = [
        _part(one.of(each), roles, LOGITS) for one in decoders for each in _branches(one.graph)
    ]
    step = next((each for each in parts if any(not cache.cross for cache in each.past)), None)
    first = next((each for each in parts if all(cache.cross for cache in each.past)), None)
    encoder = None
    if encoders:
        states = next((name for name in _STATES if name in encoders[0].graph.outputs), None)
        encoder = _part(encoders[0], _ENCODER_ROLES, states)
    return _measured(_connected(Signature(encoder, first, step)))


def _branches(graph: Graph) -> list[Graph]:
    """A merged decoder has one branch for the first tokens, and one for the later ones."""
    if SWITCH not in graph.inputs:
        return [graph]
    return [take_known_branches(graph, {SWITCH: later}) for later in (False, True)]


def _caches(names: Iterable[str], patterns: Collection[str]) -> dict[Cache, str]:
    matches = filter(None, (re.fullmatch(pattern, name) for name in names for pattern in patterns))
    return {
        Cache(each["side"] in ("encoder", "cross"), int(each["layer"]), each["part"]): each[0]
        for each in matches
    }


def _part(analysis: Analysis, roles: Mapping[str, Role], result: str | None) -> Part:
    present = _caches(analysis.graph.outputs, _PRESENT)
    graph = select_outputs(analysis.graph, [*filter(None, [result]), *present.values()], ())
    past = _caches(graph.inputs, _PAST)
    if unknown := [n for n in graph.inputs if n not in roles and n not in past.values()]:
        lacks_encoder = roles is _DECODER_ROLES and any(n in _ROLES_BEHIND_ENCODER for n in unknown)
        raise ModelError(
            f"The model {graph.model.files} has the input {listing(unknown)}, which generation "
            f"cannot feed. It feeds {listing(roles, 20)}, and the keys and values of attention.",
            "pass the folder that also holds its encoder." if lacks_encoder else _CONVERT,
        )
    inputs = {roles[name]: name for name in graph.inputs if name in roles}
    part = Part(analysis.of(graph), inputs, past, present, result)
    for role, name in inputs.items():
        _check_input(part, name, _RANKS.get(role, (2,)))
    for cache, name in past.items():
        _check_input(part, name, (4,), free_axis=None if cache.cross else 2)
    if "ids" in inputs and not part.takes_one_token:
        _check_input(part, inputs["ids"], (2,), free_axis=1)
    return part


def _check_input(
    part: Part, name: str, ranks: tuple[int, ...], free_axis: int | None = None
) -> None:
    kind = type_from_proto(part.graph.inputs[name], name)
    if not isinstance(kind, TensorType) or kind.shape is None or len(kind.shape) not in ranks:
        fed = f"a tensor of rank {ranks[-1]}"
    elif kind.dtype in SMALL_FLOATS:
        fed = "float32 or float16"
    elif free_axis is not None and isinstance(kind.shape[free_axis], int):
        fed = "any number of tokens"
    else:
        return
    raise ModelError(
        f"The input {name!r} of the model {part.graph.model.files} is {kind}, but generation feeds "
        f"it {fed}.",
        _CONVERT,
    )


def _connected(signature: Signature) -> Signature:
    """Check that all that a part reads is given by an earlier one, and drop what none reads."""
    encoder, first, step = signature.encoder, signature.first, signature.step
    decoders = [each for each in (first, step) if each]
    given = set(encoder.present if encoder else ())
    for part in decoders:
        own = {cache for cache in part.past if not cache.cross}
        needed = {cache for cache in part.past if cache.cross or first}
        lacking = [part.past[c] for c in sorted((needed - given) | (own - part.present.keys()))]
        if "states" in part.inputs and not (encoder and encoder.result):
            lacking.append(part.inputs["states"])
        if lacking:
            raise ModelError(
                f"The model {part.graph.model.files} reads {listing(lacking)}, which none of its "
                "graphs gives.",
                "pass the folder that holds all its files, such as encoder_model.onnx and "
                "decoder_model.onnx.",
            )
        given |= part.present.keys()
    read = {cache for part in decoders for cache in part.past}
    from_encoder = read & set(encoder.present if encoder else ())
    reads_states = any("states" in part.inputs for part in decoders)
    if encoder and not (from_encoder or reads_states):
        raise ModelError(f"No decoder reads what {encoder.graph.model.files} gives.", _CONVERT)
    return Signature(
        encoder and _giving(encoder, from_encoder, reads_states),
        first and _giving(first, read - from_encoder),
        step and _giving(step, {cache for cache in read if not cache.cross}),
    )


def _giving(part: Part, caches: Collection[Cache], has_result: bool = True) -> Part:
    present = {cache: name for cache, name in part.present.items() if cache in caches}
    result = part.result if has_result else None
    graph = select_outputs(part.graph, [*filter(None, [result]), *present.values()], ())
    inputs = {role: name for role, name in part.inputs.items() if name in graph.inputs}
    past = {cache: name for cache, name in part.past.items() if name in graph.inputs}
    return Part(part.analysis.of(graph), inputs, past, present, result)


def _measured(signature: Signature) -> Signature:
    """Find the sizes, and then forget the declared shapes, which exporters get wrong."""
    heads: dict[Cache, tuple[int, int]] = {}
    for part in signature.parts:
        for cache, name in part.past.items():
            count, depth = head_sizes(part.analysis, name)
            if not (count and depth):
                raise _open_size(part, f"the heads of its input {name!r}")
            heads[cache] = count, depth
    signature = replace(signature, heads=heads)
    if (encoder := signature.encoder) and encoder.result:
        signature = replace(signature, state_width=_width(signature, encoder))
    signature = replace(signature, vocabulary=_width(signature, signature.start))
    parts = [
        each and replace(each, analysis=each.analysis.of(forget_declared_shapes(each.graph)))
        for each in (signature.encoder, signature.first, signature.step)
    ]
    return replace(signature, encoder=parts[0], first=parts[1], step=parts[2])


def _width(signature: Signature, part: Part) -> int:
    assert part.result
    kind = part.graph.declared.get(part.result)
    declared = list(kind.tensor_type.shape.dim if kind else ())
    if len(declared) == 3 and declared[2].dim_value > 0:
        return int(declared[2].dim_value)
    tokens = 1 if part.takes_one_token else 2
    axes = part.analysis.shapes(signature.shapes(part, tokens, source=2))[part.result].axes
    if not axes or len(axes) != 3 or not axes[2]:
        raise _open_size(part, f"its output {part.result!r}")
    return axes[2]


def _open_size(part: Part, what: str) -> ModelError:
    return ModelError(f"The model {part.graph.model.files} gives no size for {what}.", _CONVERT)
