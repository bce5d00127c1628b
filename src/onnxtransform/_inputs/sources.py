"""Read the ``inputs`` parameter in all its short forms, and hand each source to its kind."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from onnxtransform._core.errors import SchemaError, listing, short, suggestion
from onnxtransform._core.message import (
    COLUMN,
    COLUMNS,
    InPython,
    Message,
    Parameter,
    fix,
    spec_call,
)
from onnxtransform._core.spec import Source, Spec
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.requests import checked_options, column_list
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.kind import Context, Kind
from onnxtransform._inputs.registry import kind_of, kinds
from onnxtransform._inputs.tabular.matching import bind_the_rest
from onnxtransform._inputs.tabular.saved_index import without_stored_index
from onnxtransform._inputs.tabular.spec import Input
from onnxtransform._source.bundle import Bundle


def sources_in(inputs: Any) -> list[Source]:
    given = inputs.values() if isinstance(inputs, Mapping) else [inputs]
    return [each for each in given if isinstance(each, Source)]


def feeds_tensors(inputs: Any, source_type: type[Source]) -> bool:
    """Whether ``inputs`` gives its sources, and none is of the type that would decode the cells."""
    has_own = any(isinstance(each, source_type) for each in sources_in(inputs))
    return isinstance(inputs, Source | Mapping) and not has_own


def free_columns(columns: Sequence[Hashable], keep: Any) -> list[Hashable]:
    """Give the columns that may feed the model without being named."""
    kept = [] if keep is None else column_list(keep)
    return [name for name in without_stored_index(columns) if name not in kept]


def read_ahead(bundle: Bundle, inputs: Any, by_name: bool) -> None:
    """Read the configuration that a fit with these ``inputs`` would."""
    sources = sources_in(inputs)
    for kind in kinds() if by_name else dict.fromkeys(map(kind_of, sources)):
        kind.read_ahead(bundle, [s for s in sources if isinstance(s, kind.sources)], by_name)


def inputs_by_name(
    inputs: Any, keep: Any, columns: Sequence[Hashable], graph: Graph, bundle: Bundle
) -> Any:
    """Make a source of a bare column, or of the table's only one, if the model takes a kind."""
    free, given = free_columns(columns, keep), inputs
    if given is None and len(free) == 1 and free[0] not in graph.inputs:
        given = free[0]
    if given is None or isinstance(given, Mapping | Source):
        return given
    kind = next((each for each in kinds() if each.is_taken_by(graph, bundle)), None)
    return kind.sources[0](given) if kind else inputs  # type: ignore[call-arg]


def bind(
    inputs: Any, declared: Sequence[str], kept: Sequence[Hashable], context: Context
) -> list[Binding]:
    """Give a binding for each input that the outputs need, of those that the model declares.

    The ``kept`` columns are listed in ``keep``, and are not taken just for being there.
    """
    context.sources.update(_by_input(inputs, declared, context))
    by_kind: dict[Kind, dict[str, Spec]] = {}
    for name, source in context.sources.items():
        by_kind.setdefault(kind_of(source), {})[name] = source
    bindings = [each for kind, own in by_kind.items() for each in kind.bind(own, context)]
    bound = {each.input: each for each in [*bindings, *bind_the_rest(bindings, kept, context)]}
    if len(sizes := {binding.fixed_rows for binding in bound.values()} - {None}) > 1:
        raise SchemaError(
            f"The model's inputs fix the batch size at different values: {listing(sizes)}.",
            Message(
                "pass " + spec_call("Input", COLUMNS, row_axis=None),
                InPython(" in inputs") + " for those that have no batch axis.",
            ),
        )
    return [bound[name] for name in context.prepared.input_types if name in bound]


def _by_input(inputs: Any, declared: Sequence[str], context: Context) -> dict[str, Spec]:
    needed = context.prepared.input_types
    if inputs is None:
        return {}
    if isinstance(inputs, Source):
        inputs = kind_of(inputs).spread(inputs, context) or inputs
    if not isinstance(inputs, Mapping):
        if len(needed) != 1:
            raise SchemaError(
                Message(
                    Parameter("inputs"),
                    f"={short(inputs)} does not say which input it feeds: {listing(needed)}.",
                ),
                Message(
                    "pass a dict, {model input: columns}, or for text, ",
                    fix(inputs=spec_call("Text", COLUMN)) + ".",
                ),
            )
        inputs = dict.fromkeys(needed, inputs)
    for name in inputs:
        if name not in declared:
            raise SchemaError(f"The model has no input {name!r}.", suggestion(name, declared))
    return {
        name: checked_options(source) if isinstance(source, Source) else Input(source)
        for name, source in inputs.items()
        if name in needed
    }
