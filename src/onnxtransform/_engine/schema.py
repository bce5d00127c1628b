"""Everything that ``fit`` settles. It holds on any machine, so pickles carry it."""

import functools
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields
from typing import Any

from onnxtransform._core.errors import SchemaError, listing
from onnxtransform._core.message import TENSOR, Blank, Message, fix, spec_call
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._core.types import type_from_plain, type_to_plain
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.collectors import column_names
from onnxtransform._engine.output import Output

MOST_COLUMNS = 16_384


@dataclass(frozen=True)
class Batching:
    alone_because: str | None = None
    """The reason that each row needs a run of its own, if it does. It is only ever shown."""
    scales_batch: bool = False
    """Whether that reason is dynamic quantization, which our own layers do row by row."""
    shares_padding: bool = False
    """Whether rows of different lengths may be padded into one batch."""
    least_rows: int = 1
    """A smaller batch is filled up with copies of its last row, since the model fails on it."""


@dataclass(frozen=True)
class Schema:
    columns_in: list[Hashable]
    named: bool
    keep: list[Hashable]
    keep_all: bool
    bindings: list[Binding]
    requests: dict[str, Output]
    outputs: list[OutputColumn]
    layout: str
    batching: Batching
    sample: tuple[Any, int]
    """The shape of a batch in ``fit``, as plain data, and the table's length, for ``plan_``."""
    mix_rows: bool

    @functools.cached_property
    def result_names(self) -> list[list[str]]:
        return [column_names(output, self.layout) for output in self.outputs]

    @functools.cached_property
    def needed(self) -> tuple[Hashable, ...]:
        """The columns that are kept or bound."""
        bound = (column for binding in self.bindings for column in binding.columns)
        return tuple(dict.fromkeys([*self.keep, *bound]))

    @functools.cached_property
    def one_column(self) -> bool:
        """Whether X was an array or a list of cells."""
        cells = any(binding.takes_whole_cells for binding in self.bindings)
        return not self.named and len(self.columns_in) == 1 and cells

    def check_names(self) -> None:
        for output in self.outputs:
            if self.layout == "flat" and (width := output.width) > MOST_COLUMNS:
                asked = self.requests[output.name]
                fewer = {"pool": asked.pool, "take": [...]} if asked.pool else {"pool": "mean"}
                how = "take some of them" if asked.pool else "pool it"
                raise SchemaError(
                    f"Output {output.name!r} would take {width:,} columns, and the most is "
                    f"{MOST_COLUMNS:,}.",
                    Message(
                        f"{how}, as in " + fix(outputs=spec_call("Output", asked.tensor, **fewer)),
                        ", or pass " + fix(layout="nested") + ".",
                    ),
                )
        names = [*self.keep, *(name for names in self.result_names for name in names)]
        if clashes := [name for name, count in Counter(names).items() if count > 1]:
            renamed = fix(outputs={Blank("new name"): TENSOR})
            raise SchemaError(
                f"The result would have more than one column named {listing(clashes)}.",
                "rename an output with " + renamed + ", or keep other columns.",
            )

    def to_plain(self) -> dict[str, Any]:
        return {
            **_fields(self),
            "bindings": [binding.to_plain() for binding in self.bindings],
            "outputs": [
                {**_fields(each), "type": type_to_plain(each.type)} for each in self.outputs
            ],
            "batching": _fields(self.batching),
        }

    @classmethod
    def from_plain(
        cls, plain: dict[str, Any], binding_from_plain: Callable[[dict[str, Any]], Binding]
    ) -> "Schema":
        outputs = [{**each, "type": type_from_plain(each["type"])} for each in plain["outputs"]]
        parts = {
            "bindings": [binding_from_plain(binding) for binding in plain["bindings"]],
            "outputs": [OutputColumn(**output) for output in outputs],
            "batching": Batching(**plain["batching"]),
        }
        return cls(**{**plain, **parts})


def _fields(instance: Any) -> dict[str, Any]:
    return {each.name: getattr(instance, each.name) for each in fields(instance)}
