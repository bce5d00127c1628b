"""Decide which columns feed which model input, as they are."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from onnxtransform._core.columns import Block, first_text
from onnxtransform._core.errors import SchemaError, counted, listing, suggestion
from onnxtransform._core.message import (
    COLUMN,
    COLUMNS,
    Blank,
    Message,
    Parameter,
    Words,
    fix,
    spec_call,
)
from onnxtransform._core.types import MapType, OptionalType, TensorType, type_from_proto
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.names import NameMatcher
from onnxtransform._inputs.kind import Context
from onnxtransform._inputs.registry import kinds
from onnxtransform._inputs.tabular import layouts
from onnxtransform._inputs.tabular.casters.inspection import CellForm, look_at
from onnxtransform._inputs.tabular.kv_caches import empty_caches
from onnxtransform._inputs.tabular.saved_index import refuse_index, without_stored_index
from onnxtransform._inputs.tabular.spec import Constant, Input


def bind_the_rest(
    bound: list[Binding], kept: Sequence[Hashable], context: Context
) -> list[Binding]:
    """Find columns for the inputs that these bindings leave. ``kept`` are taken only by name."""
    matcher, prepared, table = Matcher(context), context.prepared, context.table
    fed = {name for binding in bound for name in binding.fed_inputs}
    rest = [name for name in prepared.input_types if name not in fed]
    caches = empty_caches(prepared, [name for name in rest if name not in table.names])
    found = [matcher.as_given(name, constant) for name, constant in caches.items()]
    rest = [name for name in rest if name not in caches]
    taken = {*kept, *(column for binding in bound for column in binding.columns)}
    free = [name for name in table.names if name not in taken]
    if rest and not table.named:
        columns = free if bound or found else matcher.without_unused(free)
        found += dict(matcher.by_position(rest, columns)).values()
    elif rest:
        only = len(rest) == 1 and not any(binding.columns for binding in bound)
        found += matcher.by_name(rest, free if only else None).values()
    return found


class Matcher:
    def __init__(self, context: Context) -> None:
        self._context, self._table, self._index = context, context.table, context.index
        self._prepared = prepared = context.prepared
        self._types = prepared.input_types
        self._recorded = (prepared.metadata and prepared.metadata.columns) or []
        """The source's names for the columns of the one input."""
        self._unnamed: dict[str, Binding | None] = {}

    def _forms(self, columns: list[Hashable]) -> list[CellForm]:
        forms = []
        for piece in self._table.select(self._index.positions(columns)):
            forms += (
                [CellForm(())] * len(piece.names)
                if isinstance(piece, Block)
                else [look_at(piece.values)]
            )
        return forms

    def _fit(self, name: str, columns: list[Hashable], spec: Input | None = None) -> Binding | None:
        dense = name in self._prepared.dense_maps
        spec, kind, forms = spec or Input(columns), self._types[name], self._forms(columns)
        if spec.row_axis == 0 and not layouts.is_whole_input(kind, spec, forms):
            spec = replace(spec, row_axis=self._context.batch_axes.get(name, 0))
        return layouts.fit_columns(name, kind, dense, spec, columns, forms)

    def _fit_all(self, name: str, columns: list[Hashable]) -> Binding | None:
        if self._recorded and any(isinstance(column, str) for column in columns):
            if lacking := [column for column in self._recorded if column not in self._index]:
                raise SchemaError(
                    f"The table lacks {listing(lacking)}, which the exported estimator was fitted "
                    "with.",
                    Message(
                        "rename the columns, or list them in the order of training with ",
                        fix(inputs={name: [...]}),
                        f"; {suggestion(lacking[0], self._table.names)}",
                    ),
                    column=lacking[0],
                )
            return self._fit(name, [*self._recorded])
        features = without_stored_index(columns)
        if binding := self._fit(name, features) or self._fit(name, columns):
            refuse_index(name, binding.columns)
        return binding

    def _misfit(self, name: str, columns: list[Hashable], hint: Words) -> SchemaError:
        forms, width = self._forms(columns), layouts.declared_width(self._types[name])
        given = f"{counted(len(columns), 'column')} ({listing(columns)})"
        if len(forms) == 1 and forms[0].shape:
            given = f"column {columns[0]!r}, whose first cell has shape {forms[0].shape}"
        takes = "" if width is None else f", {counted(width, 'value')} a row"
        return SchemaError(
            f"Model input {name!r} ({self._types[name]}{takes}) cannot be fed from {given}.",
            hint,
            column=columns[0] if len(columns) == 1 else None,
        )

    def _ask_for_bare_column(self, among: Sequence[Hashable]) -> None:
        """A model by name takes texts or paths, but the table has other columns beside them."""
        context, names = self._context, self._table.names
        if not context.by_name or context.sources or len(names) < 2:
            return
        graph, select = self._prepared.graph, self._table.select
        kind = next((each for each in kinds() if each.is_taken_by(graph, context.bundle)), None)
        if not kind:
            return
        free = set(among)
        firsts = {
            name: first_text(select([place])) for place, name in enumerate(names) if name in free
        }
        texts = [name for name, first in firsts.items() if any(map(str.isalpha, first or ""))]
        if not texts:
            return
        column = COLUMN if texts[1:] else texts[0]
        others = [...] if texts[1:] else [name for name in names if name != column]
        keep = fix(keep=others[0] if len(others) == 1 and not texts[1:] else others)
        hint = "name it with " + fix(inputs=column) + ", and carry the others along with " + keep
        if texts[1:] and kind.cells == "text":
            hint += ". For pairs of texts, pass " + fix(inputs=texts if not texts[2:] else [...])
        raise SchemaError(
            f"It is not clear which column has the model's {kind.cells}: {listing(names)}.",
            hint + ".",
        )

    def as_given(self, name: str, source: Input | Constant) -> Binding:
        if isinstance(source, Constant):
            if isinstance(self._types[name], MapType):
                raise SchemaError(
                    f"Model input {name!r} is a map.", "feed it from a column, not a Constant."
                )
            return layouts.fit_constant(name, self._types[name], source)
        if source.mask is not None and not isinstance(self._types.get(source.mask), TensorType):
            raise SchemaError(
                f"The model has no input {source.mask!r} for the mask.",
                suggestion(source.mask, self._types),
            )
        columns = self._context.columns(name, source.columns)
        for column, own in zip(columns, self._recorded, strict=False):
            if column != own and column in self._recorded:
                raise SchemaError(
                    Message(
                        Parameter("inputs"),
                        f" has column {column!r} where the exported estimator had {own!r}.",
                    ),
                    Message(
                        "leave " + Parameter("inputs"),
                        f" out, or list the columns as {listing(self._recorded)}.",
                    ),
                    column=column,
                )
        if binding := self._fit(name, columns, source):
            return binding
        shaped = spec_call("Input", COLUMNS, shape=...)
        hint = "name columns that make up one row. " + shaped + " arranges them."
        raise self._misfit(name, columns, hint)

    def without_unused(self, columns: list[Hashable]) -> list[Hashable]:
        """An array may have columns for all the inputs, though the outputs need fewer."""
        graph = self._prepared.graph.model.proto.graph
        stored = {tensor.name for tensor in graph.initializer}
        declared = [each for each in graph.input if each.name not in stored]
        if len(declared) == len(self._types):
            return columns
        widths = [
            layouts.declared_width(type_from_proto(each.type, each.name)) or 0
            if each.type.HasField("tensor_type")
            else 0
            for each in declared
        ]
        if not all(widths) or sum(widths) != len(columns):
            return columns
        used = np.repeat([each.name in self._types for each in declared], widths)
        return list(itertools.compress(columns, used))

    def by_position(self, names: list[str], free: list[Hashable]) -> Iterator[tuple[str, Binding]]:
        for name in names:
            count = len(free)
            if name != names[-1] and free:
                width = layouts.declared_width(self._types[name])
                count = 1 if self._forms(free[:1])[0].shape != () else width or 0
            columns, free = free[:count], free[count:]
            binding = (
                None
                if isinstance(self._types[name], MapType) and count > 1
                else self._fit(name, columns)
            )
            if not binding:
                self._ask_for_bare_column(self._table.names)
                given = fix(inputs={name: [0, ...]})
                hint = "pass exactly the columns it takes, or their positions: " + given + "."
                raise self._misfit(name, columns, hint)
            yield name, binding

    def by_name(self, names: list[str], every: list[Hashable] | None) -> dict[str, Binding]:
        """``every`` holds the columns that a model's only input may take all together."""
        matcher = NameMatcher(self._types, self._table.names)
        trust_exact = not matcher.has_twins and all(name in self._index for name in names)
        bound = {}
        claimed: dict[Hashable, str] = {}
        for name in names:
            matches: list[Hashable] = [name] if trust_exact else matcher.similar(name)
            # An export or a booster's file has exact names, so 'income' cannot feed 'income2'.
            if not (matches or self._prepared.metadata or self._fit_unnamed(name, every)):
                matches = matcher.without_suffix(name)
            fitting = [binding for column in matches if (binding := self._fit(name, [column]))]
            if len(fitting) > 1:
                first = fix(inputs={name: fitting[0].columns[0]})
                raise SchemaError(
                    f"Model input {name!r} matches more than one column: "
                    f"{listing(b.columns[0] for b in fitting)}.",
                    "say which one is meant, as in " + first + ".",
                )
            if fitting and (other := claimed.setdefault(fitting[0].columns[0], name)) != name:
                by_input = fix(inputs={Blank("model input"): COLUMN})
                raise SchemaError(
                    f"Column {fitting[0].columns[0]!r} matches the model inputs {other!r} and "
                    f"{name!r}.",
                    "give each its column with " + by_input + ".",
                    column=fitting[0].columns[0],
                )
            bound[name] = self._choose(name, fitting[0] if fitting else None, matches, every)
        return bound

    def _numbered(self, name: str) -> list[Hashable]:
        found: list[Hashable] = []
        while (column := f"{name}_{len(found)}") in self._index:
            found.append(column)
        return found

    def _fit_unnamed(self, name: str, every: list[Hashable] | None) -> Binding | None:
        """Bind an input that has no column of its name: to numbered columns, or else to all."""
        if name not in self._unnamed:
            self._unnamed[name] = self._fit(name, self._numbered(name)) or self._fit_all(
                name, every or []
            )
        return self._unnamed[name]

    def _choose(
        self,
        name: str,
        match: Binding | None,
        matches: list[Hashable],
        every: list[Hashable] | None,
    ) -> Binding:
        # One column fits an input of shape [4] as a fixed batch of 4, but four fit better.
        if match and (match.fixed_rows or 1) == 1:
            return match
        if name == "input_ids" and every and not (matches or self._numbered(name)):
            self._ask_for_bare_column(every)  # any columns fit its free length, but words do not
        if binding := self._fit_unnamed(name, every) or match:
            return binding
        if not matches:
            self._ask_for_bare_column(self._table.names)
        numbered = self._numbered(name)
        hint = "name its columns with " + fix(inputs={name: [...]})
        for kind in kinds():
            if name == kind.usual_input:
                source = spec_call(kind.sources[0].__name__, COLUMN)
                hint += f" (or for {kind.cells}, " + fix(inputs=source) + ")"
        if every is not None:
            hint += ", or set others aside with " + fix(keep=[...]) + "."
            raise self._misfit(name, every, hint)
        if numbered or matches:
            raise self._misfit(name, numbered or matches, hint + ".")
        if isinstance(self._types[name], OptionalType):
            hint += ", or leave it out with " + spec_call("Constant", None)
        raise SchemaError(
            f"No column matches model input {name!r} ({self._types[name]}).",
            hint + f"; {suggestion(name, self._table.names)}",
        )
