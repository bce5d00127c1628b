"""Decide whether equal rows have equal results, and hash all else that a result depends on."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnxtransform import _native
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.message import Parameter, Words, fix
from onnxtransform._core.outputs import Head
from onnxtransform._core.value_bytes import value_bytes
from onnxtransform._engine.schema import Schema
from onnxtransform._execution.ort.session import RUNTIME_VERSION
from onnxtransform._execution.scheduler.plan import Plan
from onnxtransform._execution.settings import Settings
from onnxtransform._graph.graph import Graph
from onnxtransform._model.weights import tensor_bytes

_COSTLY_WEIGHT_BYTES = 4 * MIB
_WEIGHT_BYTES_PER_ELEMENT = 1024  # then hashing a row takes 1% of the time to score it, or less
_LOOKUPS = {"Gather", "ms.GatherBlockQuantized"}


def why_not_reusable(graph: Graph, settings: Settings, mix_rows: bool) -> Words | None:
    if mix_rows:
        return fix(mix_rows=True) + " lets rows change each other"
    if settings.activations:
        activations = Parameter("stream_options") + "['activations']"
        return "the rounding of " + activations + " depends on the other rows"
    random = (n for node in graph.nodes for n in (node, *node.nested()) if n.traits.random)
    return next((f"the {node} is random" for node in random), None)


def most_hashed_elements(graph: Graph) -> int:
    """Give the size of the largest row that is worth hashing, going by the model's weights."""
    weights = sum(
        tensor_bytes(tensor.data_type, tuple(tensor.dims))
        for name, tensor in graph.initializers.items()
        if tensor.data_type != tensor.STRING
        and any(node.full_op not in _LOOKUPS for node in graph.consumers.get(name, ()))
    )
    return weights // _WEIGHT_BYTES_PER_ELEMENT if weights >= _COSTLY_WEIGHT_BYTES else 0


def identity_of(schema: Schema, heads: Mapping[str, Head], settings: Settings) -> bytes:
    """Hash all that decides a row's result, other than the row, the kernels and the files."""
    bindings = [each.identity() for each in schema.bindings]
    own_heads = {name: vars(head) for name, head in heads.items()}
    outputs = [dataclasses.asdict(each) for each in schema.requests.values()]
    threads = ("intra_op_num_threads", "inter_op_num_threads")
    parts: list[Any] = [
        *(_code_digest(), RUNTIME_VERSION, _native.kernel_sets()),
        *(bindings, schema.to_plain()["outputs"], own_heads, outputs),
        settings.ort.providers,
        {name: value for name, value in settings.ort.options.items() if name not in threads},
    ]
    return hashlib.sha256(value_bytes(parts)).digest()


def kernels_of(plan: Plan) -> str:
    """Name a plan's steps, since a model's programs have kernels that round differently."""
    steps = [
        (
            type(step).__name__,
            getattr(step, "name", ""),
            getattr(step, "main_operators", ()),
            *step.outputs,
        )
        for step in plan.program.steps
    ]
    return repr((plan.resident, steps))


@functools.cache
def _code_digest() -> str:
    """Hash this library's code. Builds from different commits may have one version number."""
    digest = hashlib.sha256()
    for path in (*sorted(Path(__file__).parents[2].rglob("*.py")), Path(_native.__file__)):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
