"""What ``fit`` does: bind columns, try the model on a few rows, and fix the output schema."""

import contextlib
import functools
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.errors import (
    ExecutionError,
    MemoryLimitError,
    ModelError,
    SchemaError,
    check_choice,
)
from onnxtransform._core.message import Parameter
from onnxtransform._core.notices import Notices
from onnxtransform._core.outputs import Head
from onnxtransform._core.types import MapType, SequenceType, required
from onnxtransform._engine.binding import Binding, padded
from onnxtransform._engine.call import Call
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.engine import Engine, reuse_reserve
from onnxtransform._engine.feeds import Feeds, InputLayout
from onnxtransform._engine.names import NameMatcher
from onnxtransform._engine.prepared import (
    Prepared,
    add_heads,
    prepare,
    with_constants,
    with_padding,
)
from onnxtransform._engine.probing.batch_sizes import working_size
from onnxtransform._engine.probing.batching import alone_because, probe
from onnxtransform._engine.probing.trials import (
    EXTRA_PADDING,
    largest_early_row,
    sample_rows,
    usual_row,
)
from onnxtransform._engine.requests import column_list, read_outputs
from onnxtransform._engine.room import NoRoom, check_room, has_room
from onnxtransform._engine.schema import Schema
from onnxtransform._engine.source_names import with_source_names
from onnxtransform._execution.executor import Executor, analyse
from onnxtransform._execution.runtime import Runtime
from onnxtransform._graph.echoes import echoes
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.kv_caches import unwanted_outputs
from onnxtransform._graph.rewrites.any_category import accepting_any_category, refuses_categories
from onnxtransform._graph.rows import (
    find_degenerate_normalization,
)
from onnxtransform._tables import Table, read_table

Bind = Callable[[Prepared, Table, list[Hashable]], list[Binding]]
"""This gives the bindings for a graph and a table, beside the columns that are listed to keep."""
Extend = Callable[
    [Prepared, list[Binding], Feeds, tuple[int, ...]], tuple[dict[str, Head], list[Binding]]
]
"""This gives the task's heads and the bindings that those need, for a usual row's shape."""


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The parameters that shape the schema."""

    inputs: Any
    outputs: Any = None
    layout: str = "flat"
    keep: Any
    propagate: bool
    mix_rows: bool
    cached: bool
    """Whether calls will use a row cache, which takes a part of the memory limit."""
    by_name: bool
    """Whether the model came as a folder or a repository."""


class Fit(NamedTuple):
    schema: Schema
    prepared: Prepared
    executor: Executor
    reserve: Reserve
    """Feeding a table like this one takes so much."""
    table: Table


def fit_schema(
    graph: Graph, data: Any, choices: Choices, runtime: Runtime, bind: Bind, extend: Extend
) -> Fit:
    settings = runtime.settings
    check_choice(Parameter("layout"), choices.layout, ("flat", "nested"))
    check_choice(Parameter("mix_rows"), choices.mix_rows, (True, False))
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
    bindings = bind(prepared, table, listed)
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
    feeds = make_feeds(
        bindings if has_room(settings, standing.nbytes) else _without_tables(bindings)
    )
    reuse = reuse_reserve(settings, table.rows, feeds.row_elements, choices.cached)
    try:
        make_room(standing)
        usual, reserve = usual_row(feeds, table.rows, choices.propagate)
    except NoRoom as shortage:
        usual, reserve = feeds.bound_on_shape(table.rows), Reserve.total(shortage.reserve, reuse)
        prepared, bindings = _extended(_without_words(prepared), bindings, feeds, usual, extend)
        executor = runtime.executor(prepared.analysis)
        _plan_largest(executor, prepared, make_feeds(_without_tables(bindings)), usual, reserve)
        raise AssertionError("a plan fits where its reserve alone does not") from None
    prepared, bindings = _extended(prepared, bindings, feeds, usual, extend)
    if any(binding.refuses_long_rows for binding in bindings):
        largest_early_row(make_feeds(bindings), table.rows, choices.propagate)
    may_pad = may_pad and not any(head.sees_padding for head in prepared.heads.values())

    executor = runtime.executor(prepared.analysis)
    feeds = make_feeds([binding.for_trials() for binding in bindings])
    sample = sample_rows(feeds, table.rows, choices.propagate)
    if not choices.mix_rows:
        _refuse_training_mode(prepared, feeds.batch_shape(sample.shape, alone=False))
    with _trial_executor(executor, prepared, runtime, made_up=not sample.rows) as tried:
        try:
            outputs, batching = probe(prepared, tried, feeds, sample, choices.mix_rows, may_pad)
        except MemoryLimitError:  # the rows of a trial are short, so a whole one may need more
            _plan_largest(tried, prepared, feeds, usual, Reserve.total(reserve, reuse))
            raise
        except ExecutionError:
            if not (found := working_size(prepared.graph, tried, feeds, sample, bindings)):
                raise
            bindings, least_rows = found
            feeds = make_feeds([binding.for_trials() for binding in bindings], least_rows)
            sample = sample_rows(feeds, table.rows, choices.propagate)
            outputs, batching = probe(prepared, tried, feeds, sample, choices.mix_rows, may_pad)
    kept = list(table.names) if keep_all else listed
    schema = Schema(
        columns_in=list(table.names),
        named=table.named,
        keep=kept,
        keep_all=keep_all,
        bindings=bindings,
        requests=requests,
        outputs=with_source_names(outputs, prepared, kept),
        layout=choices.layout,
        batching=batching,
        sample=(
            feeds.batch_shape(usual, bool(batching.alone_because)).to_plain(),
            max(table.rows, 1),
        ),
        mix_rows=choices.mix_rows,
    )
    return Fit(schema, prepared, executor, reserve, table)


def _extended(
    prepared: Prepared,
    bindings: list[Binding],
    feeds: Feeds,
    usual: tuple[int, ...],
    extend: Extend,
) -> tuple[Prepared, list[Binding]]:
    """Give the graph with its heads, and the bindings with any masks that those need."""
    heads, bindings = extend(prepared, bindings, feeds, usual)
    return with_padding(add_heads(prepared, heads), bindings), bindings


def _plan_largest(
    executor: Executor, prepared: Prepared, feeds: Feeds, usual: tuple[int, ...], reserve: Reserve
) -> None:
    """Plan the largest row, so that an error names a limit that does for trials and table alike."""
    shape = tuple(n + EXTRA_PADDING * (place in feeds.padded) for place, n in enumerate(usual))
    alone = bool(alone_because(prepared, feeds.bindings))
    try:
        executor.plan(feeds.batch_shape(shape, alone), 1, reserve)
    except MemoryLimitError as error:
        raise error from None


def _without_tables(bindings: list[Binding]) -> list[Binding]:
    return [binding.without_tables() for binding in bindings]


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
    feeds = engine.feeds(Call(table, ColumnIndex(table.names), propagate, Notices()))
    largest_early_row(feeds, table.rows, propagate)


@contextlib.contextmanager
def _trial_executor(
    executor: Executor, prepared: Prepared, runtime: Runtime, made_up: bool
) -> Iterator[Executor]:
    """Give ``executor`` itself, unless its model would refuse the made-up rows."""
    if not (made_up and refuses_categories(prepared.graph)):
        yield executor
        return
    stand_in = runtime.executor(prepared.analysis.of(accepting_any_category(prepared.graph)))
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
