"""Settle from the trials what each output's columns are, and whether rows may share a batch."""

from collections.abc import Sequence
from dataclasses import replace

from onnxtransform._core.outputs import OutputColumn
from onnxtransform._core.types import OptionalType, TensorType
from onnxtransform._engine.binding import Binding, fixed_rows, padded
from onnxtransform._engine.feeds import Feeds
from onnxtransform._engine.output import Output
from onnxtransform._engine.prepared import (
    Prepared,
)
from onnxtransform._engine.probing.fixed_sizes import FixedSizes
from onnxtransform._engine.probing.outputs import OutputProbe
from onnxtransform._engine.probing.trials import (
    Sample,
    run_trials,
)
from onnxtransform._engine.schema import Batching
from onnxtransform._execution.executor import Executor
from onnxtransform._graph.rows import (
    find_row_mixer,
    shaped_by_values,
)


def alone_because(prepared: Prepared, bindings: Sequence[Binding]) -> str | None:
    for binding in bindings:
        slot = prepared.slot(binding)
        if binding.columns and isinstance(slot.type, OptionalType):
            return f"input {binding.input!r} is optional"
        if binding.columns and binding.row_axis is None and not slot.vocabulary:
            return f"input {binding.input!r} has no batch axis"
    if not any(binding.columns for binding in bindings):
        return "no column feeds the model"
    return "the model's batch size is fixed at 1" if fixed_rows(bindings) == 1 else None


def probe(
    prepared: Prepared,
    executor: Executor,
    feeds: Feeds,
    sample: Sample,
    mix_rows: bool,
    may_pad: bool,
) -> tuple[list[OutputColumn], Batching]:
    bindings = feeds.bindings
    reasons = [alone_because(prepared, bindings)]
    has_positions = any(binding.feeds_positions for binding in bindings)
    may_grow = not has_positions and not shaped_by_values(prepared.analysis, ())
    trials = run_trials(prepared, executor, feeds, sample, not reasons[0], may_grow)
    scales_batch = False
    if not trials.together:
        reasons.append(
            "the model fails on several rows"
            if trials.fails_together
            else "only one row fit in memory at fit"
        )
    elif not mix_rows and (
        node := find_row_mixer(prepared.analysis, feeds.batch_shape(sample.shape, False))
    ):
        scales_batch = node.traits.one_scale_per_batch and not any(reasons)
        reasons.append(f"the {node} mixes rows")

    sizes = FixedSizes(prepared, feeds)
    batched = any(binding.is_batched for binding in bindings)
    pads = padded(bindings)
    shares_padding = bool(feeds.padded) and may_pad
    outputs = []
    for result in prepared.results:
        own = OutputProbe(result, trials, sizes, batched)
        column, reason, mixes = own.settle()
        reasons.append(reason)
        if mixes and not mix_rows:
            reasons.append(f"rows change each other's {result.name!r}")
        if shares_padding:
            column, unchanged = own.with_padding(column, sample.shape[feeds.padded[0]])
            shares_padding = (unchanged or (mix_rows and column.fixed_shape is not None)) and not (
                column.padded_axes and len(pads) > 1
            )
        outputs.append(column)
    if not shares_padding:
        outputs = [replace(column, padded_axes=()) for column in outputs]
    if len(pads) == 1 and pads[0].feeds_positions and (length := pads[0].shape[0]):
        outputs = [
            _cut_to_row_length(c, r.spec, length)
            for c, r in zip(outputs, prepared.results, strict=True)
        ]
    least_rows = 1 if feeds.fixed_rows else feeds.rows_in_run(1)
    return outputs, Batching(
        next(filter(None, reasons), None), scales_batch, shares_padding, least_rows
    )


def _cut_to_row_length(column: OutputColumn, spec: Output, length: int) -> OutputColumn:
    """Make an output with a vector for each of ``length`` positions end at the row's own length."""
    shape = column.fixed_shape or ()
    # A lone axis of that length may be an embedding, unless argmax took away the one after it.
    per_position = shape[:1] == (length,) and (shape[1:] or spec.apply == "argmax")
    if not isinstance(column.type, TensorType) or column.reshape or spec.pool or not per_position:
        return column
    return replace(column, type=replace(column.type, shape=(None, *shape[1:])), padded_axes=(0,))
