"""What ``fit`` does: bind columns, try the model on a few rows, and fix the output schema."""

import contextlib
import functools
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnxtransform._bindings.binding import Binding, fixed_rows, padded
from onnxtransform._bindings.tensor import TensorBinding
from onnxtransform._bindings.text import TextBinding
from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.errors import (
    ExecutionError,
    MemoryLimitError,
    ModelError,
    SchemaError,
    check_choice,
)
from onnxtransform._core.notices import Notices
from onnxtransform._core.outputs import Head, OutputColumn
from onnxtransform._core.specs import Output
from onnxtransform._core.types import MapType, OptionalType, SequenceType, TensorType, required
from onnxtransform._executor.executor import Executor, analyse
from onnxtransform._executor.settings import Settings
from onnxtransform._graph.echoes import echoes
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.rewrites.any_category import accepting_any_category, refuses_categories
from onnxtransform._graph.rows import (
    find_degenerate_normalization,
    find_row_mixer,
    shaped_by_values,
)
from onnxtransform._scoring.binding.binder import bind
from onnxtransform._scoring.binding.caches import unwanted_outputs
from onnxtransform._scoring.binding.heads import settle_heads
from onnxtransform._scoring.binding.names import NameMatcher
from onnxtransform._scoring.binding.requests import column_list, read_inputs, read_outputs
from onnxtransform._scoring.chunking import after_chunks, chunked_text, for_chunks
from onnxtransform._scoring.columns import ColumnIndex
from onnxtransform._scoring.engine import Engine, reuse_reserve
from onnxtransform._scoring.feeds import Feeds, InputLayout
from onnxtransform._scoring.labels import ENTITIES, with_class_names
from onnxtransform._scoring.overflow import settle_overflow
from onnxtransform._scoring.prepared import (
    Prepared,
    add_heads,
    prepare,
    with_constants,
    with_padding,
)
from onnxtransform._scoring.probing.batch_sizes import working_size
from onnxtransform._scoring.probing.fixed_sizes import FixedSizes
from onnxtransform._scoring.probing.outputs import OutputProbe
from onnxtransform._scoring.probing.trials import (
    EXTRA_PADDING,
    Sample,
    largest_early_row,
    run_trials,
    sample_rows,
    usual_row,
)
from onnxtransform._scoring.schema import Batching, Schema, mixing_reason
from onnxtransform._scoring.text_memory import (
    NoRoom,
    ReadTokenizer,
    TokenizerFinder,
    check_room,
    has_room,
)
from onnxtransform._tables import Table, read_table


@dataclass(frozen=True)
class Choices:
    """The parameters that shape the schema."""

    inputs: Any
    outputs: Any
    layout: str
    keep: Any
    propagate: bool
    mix_rows: bool
    labels: tuple[str, ...] = ()
    dense: tuple[Any, ...] | None = None
    """As in ``Head``, if the one output is the embedding that the configuration describes."""
    read: Sequence[tuple[str, str, str]] = ()
    """These and ``labels`` are as in ``Schema``."""
    cached: bool = False
    """Whether calls will use a row cache, which takes a part of the memory limit."""


def fit_schema(
    graph: Graph, data: Any, choices: Choices, settings: Settings, read_tokenizer: ReadTokenizer
) -> tuple[Schema, Engine, Table]:
    check_choice("layout", choices.layout, ("flat", "nested"))
    check_choice("mix_rows", choices.mix_rows, (True, False))
    declared = sorted(graph.inputs, key=graph.stored.__contains__)
    requests = read_outputs(choices.outputs, graph.outputs)
    named_inputs = choices.inputs if isinstance(choices.inputs, Mapping) else ()
    opened = analyse(graph, settings.ort)
    prepared = prepare(opened, requests, named_inputs)
    table = read_table(
        data, one_column=isinstance(data, list | tuple | Mapping) and _takes_one_cell(prepared)
    )
    if choices.outputs is None and (
        unfed := _unfed_echoes(graph, table, named_inputs)
        | unwanted_outputs(graph, {*named_inputs, *table.names})
    ):
        requests = {name: output for name, output in requests.items() if name not in unfed}
        prepared = prepare(opened, requests, named_inputs)
    sources = read_inputs(choices.inputs, prepared.input_types, declared)
    if not table.names:
        raise SchemaError(
            f"X has 0 feature(s) (shape=({table.rows}, 0)) while a minimum of 1 is required.",
            "pass a table with columns.",
        )
    index = ColumnIndex(table.names)
    keep_all = isinstance(choices.keep, str) and choices.keep == "all"
    listed: list[Hashable] = []
    if choices.keep is not None and not keep_all:
        listed = index.resolve(column_list(choices.keep), "to keep")
    find_tokenizer = TokenizerFinder(read_tokenizer, settings, prepared.shared)
    bindings = bind(prepared, sources, table, listed, find_tokenizer, choices.mix_rows)
    prepared = with_constants(prepared, bindings)
    # Padding without a mask may pass a trial by luck: it loses a maximum to the sample, say.
    may_pad = choices.mix_rows or any(binding.mask for binding in padded(bindings))

    make_room = functools.partial(check_room, settings)

    def make_feeds(bindings: list[Binding], least_rows: int = 1) -> Feeds:
        return Feeds(
            InputLayout(prepared, bindings, settings, make_room, least_rows),
            table,
            index,
            choices.propagate,
            Notices(),
        )

    # A feeder builds its categories at once, so they are left out until there is room for them.
    standing = InputLayout(prepared, bindings, settings, make_room).standing
    feeds = make_feeds(bindings if has_room(settings, standing.nbytes) else _uncoded(bindings))
    reuse = reuse_reserve(settings, table.rows, feeds.row_elements, choices.cached)
    try:
        make_room(standing)
        usual, reserve = usual_row(feeds, table.rows, choices.propagate)
    except NoRoom as shortage:
        usual, reserve = feeds.bound_on_shape(table.rows), Reserve.total(shortage.reserve, reuse)
        prepared, bindings, _, _ = _extended(
            _without_words(prepared), bindings, feeds, usual, choices
        )
        executor = Executor(prepared.analysis, settings)
        _plan_largest(executor, prepared, make_feeds(_uncoded(bindings)), usual, reserve)
        raise AssertionError("a plan fits where its reserve alone does not") from None
    prepared, bindings, heads, whole_heads = _extended(prepared, bindings, feeds, usual, choices)
    if any(isinstance(b, TextBinding) and b.options["overflow"] == "error" for b in bindings):
        largest_early_row(make_feeds(bindings), table.rows, choices.propagate)
    may_pad = may_pad and not any(head.sees_padding for head in heads.values())

    executor = Executor(prepared.analysis, settings)
    feeds = make_feeds([binding.for_trials() for binding in bindings])
    sample = sample_rows(feeds, table.rows, choices.propagate)
    if not choices.mix_rows:
        _refuse_training_mode(prepared, feeds.batch_shape(sample.shape, alone=False))
    with _trial_executor(executor, prepared, settings, made_up=not sample.rows) as tried:
        try:
            outputs, batching = _probe(prepared, tried, feeds, sample, choices.mix_rows, may_pad)
        except MemoryLimitError:  # the rows of a trial are short, so a whole one may need more
            _plan_largest(tried, prepared, feeds, usual, Reserve.total(reserve, reuse))
            raise
        except ExecutionError:
            if not (found := working_size(prepared.graph, tried, feeds, sample, bindings)):
                raise
            bindings, least_rows = found
            feeds = make_feeds([binding.for_trials() for binding in bindings], least_rows)
            sample = sample_rows(feeds, table.rows, choices.propagate)
            outputs, batching = _probe(prepared, tried, feeds, sample, choices.mix_rows, may_pad)
    outputs, chunks = (outputs, []) if whole_heads is None else after_chunks(outputs, whole_heads)
    if choices.labels:
        outputs = with_class_names(outputs, choices.labels, bindings)
    schema = Schema(
        columns_in=list(table.names),
        named=table.named,
        keep=list(table.names) if keep_all else listed,
        keep_all=keep_all,
        bindings=bindings,
        requests=requests,
        outputs=outputs,
        layout=choices.layout,
        batching=batching,
        sample=(
            feeds.batch_shape(usual, bool(batching.alone_because)).to_plain(),
            max(table.rows, 1),
        ),
        heads=heads,
        mix_rows=choices.mix_rows,
        labels=choices.labels,
        read=list(choices.read),
        chunks=chunks,
    )
    schema.check_names()
    engine = Engine(prepared, schema, executor, settings)
    engine.usual_reserve = reserve
    return schema, engine, table


def _extended(
    prepared: Prepared,
    bindings: list[Binding],
    feeds: Feeds,
    usual: tuple[int, ...],
    choices: Choices,
) -> tuple[Prepared, list[Binding], dict[str, Head], dict[str, Head] | None]:
    """The graph with its heads. Last come the heads of a whole text, if its chunks are pooled."""
    heads, bindings = settle_heads(prepared, bindings, feeds, usual)
    if choices.dense:
        heads = {name: replace(head, dense=choices.dense) for name, head in heads.items()}
    entities = bool(choices.labels) and prepared.results[0].name == ENTITIES
    task = "entities" if entities else None if choices.dense is None else "embedding"
    bindings = settle_overflow(prepared, bindings, feeds.batch_shape(usual, False), task)
    whole_heads = heads if chunked_text(bindings) and not entities else None
    if whole_heads is not None:
        heads, bindings = for_chunks(prepared, heads, bindings)
    return with_padding(add_heads(prepared, heads), bindings), bindings, heads, whole_heads


def _plan_largest(
    executor: Executor, prepared: Prepared, feeds: Feeds, usual: tuple[int, ...], reserve: Reserve
) -> None:
    """Its MemoryLimitError names a limit that does for the trials and for the table."""
    shape = tuple(n + EXTRA_PADDING * (place in feeds.padded) for place, n in enumerate(usual))
    alone = bool(_alone_because(prepared, feeds.bindings))
    try:
        executor.plan(feeds.batch_shape(shape, alone), 1, reserve)
    except MemoryLimitError as error:
        raise error from None


def _uncoded(bindings: list[Binding]) -> list[Binding]:
    return [replace(b, categories=None) if isinstance(b, TensorBinding) else b for b in bindings]


def _without_words(prepared: Prepared) -> Prepared:
    """The words that ``take`` names become positions, which need no tokenizer and cost the same."""
    results = [
        each
        if each.spec.take is None
        else replace(each, spec=replace(each.spec, take=[*range(len(each.spec.take))]))
        for each in prepared.results
    ]
    return replace(prepared, results=results)


def check_early_rows(engine: Engine, table: Table, propagate: bool) -> None:
    """Cast the rows that ``fit_schema`` would, for a table that gets an earlier one's schema."""
    feeds = engine.feeds(table, ColumnIndex(table.names), propagate, Notices())
    largest_early_row(feeds, table.rows, propagate)


@contextlib.contextmanager
def _trial_executor(
    executor: Executor, prepared: Prepared, settings: Settings, made_up: bool
) -> Iterator[Executor]:
    """``executor`` itself, unless its model would refuse the made-up rows."""
    if not (made_up and refuses_categories(prepared.graph)):
        yield executor
        return
    stand_in = Executor(prepared.analysis.of(accepting_any_category(prepared.graph)), settings)
    try:
        yield stand_in
    finally:
        stand_in.release()


def _unfed_echoes(graph: Graph, table: Table, named_inputs: Collection[str]) -> set[str]:
    """The outputs that only repeat an input for which the table has no column."""
    if not table.named or not (found := echoes(graph)):
        return set()
    matcher = NameMatcher(graph.inputs, table.names)

    def is_fed(name: str) -> bool:
        columns = (
            matcher.similar(name) or matcher.similar(f"{name}_0") or matcher.without_suffix(name)
        )
        return name in named_inputs or bool(columns)

    return {output for output, name in found.items() if not is_fed(name)}


def _refuse_training_mode(prepared: Prepared, batch: BatchShape) -> None:
    if node := find_degenerate_normalization(prepared.analysis, batch):
        raise ModelError(
            f"The {node} is in training mode. It normalizes each row by the others in its batch, "
            "and gives only its bias for a row on its own.",
            "export the model in evaluation mode, such as after model.eval() in PyTorch.",
        )


def _takes_one_cell(prepared: Prepared) -> bool:
    kinds = [required(kind) for kind in prepared.input_types.values()]
    return len(kinds) == 1 and isinstance(kinds[0], MapType | SequenceType)


def _alone_because(prepared: Prepared, bindings: Sequence[Binding]) -> str | None:
    for binding in bindings:
        slot = prepared.slot(binding)
        if binding.columns and isinstance(slot.type, OptionalType):
            return f"input {binding.input!r} is optional"
        if binding.columns and binding.row_axis is None and not slot.vocabulary:
            return f"input {binding.input!r} has no batch axis"
    if not any(binding.columns for binding in bindings):
        return "no column feeds the model"
    return "the model's batch size is fixed at 1" if fixed_rows(bindings) == 1 else None


def _probe(
    prepared: Prepared,
    executor: Executor,
    feeds: Feeds,
    sample: Sample,
    mix_rows: bool,
    may_pad: bool,
) -> tuple[list[OutputColumn], Batching]:
    bindings = feeds.bindings
    reasons = [_alone_because(prepared, bindings)]
    has_text = any(isinstance(binding, TextBinding) for binding in bindings)
    may_grow = not has_text and not shaped_by_values(prepared.analysis, ())
    trials = run_trials(executor, feeds, sample, not reasons[0], may_grow)
    if not trials.together:
        reasons.append(
            "the model fails on several rows"
            if trials.fails_together
            else "only one row fit in memory at fit"
        )
    elif not mix_rows and (
        node := find_row_mixer(prepared.analysis, feeds.batch_shape(sample.shape, False))
    ):
        reasons.append(mixing_reason(node))

    sizes = FixedSizes(prepared, feeds)
    batched = any(binding.is_batched for binding in bindings)
    pads = padded(bindings)
    shares_padding = bool(feeds.padded) and may_pad
    outputs = []
    for result in prepared.results:
        probe = OutputProbe(result, trials, sizes, batched)
        column, reason, mixes = probe.settle()
        reasons.append(reason)
        if mixes and not mix_rows:
            reasons.append(f"rows change each other's {result.name!r}")
        if shares_padding:
            column, unchanged = probe.with_padding(column, sample.shape[feeds.padded[0]])
            shares_padding = (unchanged or (mix_rows and column.fixed_shape is not None)) and not (
                column.padded_axes and len(pads) > 1
            )
        outputs.append(column)
    if not shares_padding:
        outputs = [replace(column, padded_axes=()) for column in outputs]
    if len(pads) == 1 and isinstance(pads[0], TextBinding) and (length := pads[0].shape[0]):
        outputs = [
            _cut_to_tokens(c, r.spec, length)
            for c, r in zip(outputs, prepared.results, strict=True)
        ]
    least_rows = 1 if feeds.fixed_rows else feeds.rows_in_run(1)
    return outputs, Batching(next(filter(None, reasons), None), shares_padding, least_rows)


def _cut_to_tokens(column: OutputColumn, spec: Output, length: int) -> OutputColumn:
    """For a model whose texts all have one length: a vector per position becomes one per token."""
    shape = column.fixed_shape or ()
    # A lone axis of that length may be an embedding, unless argmax took away the one after it.
    per_position = shape[:1] == (length,) and (shape[1:] or spec.apply == "argmax")
    if not isinstance(column.type, TensorType) or column.reshape or spec.pool or not per_position:
        return column
    return replace(column, type=replace(column.type, shape=(None, *shape[1:])), padded_axes=(0,))
