"""The ``plan_`` attribute: how a fitted estimator will score a table like the one it was given."""

from collections.abc import Mapping, Sequence

from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.byte_sizes import format_bytes
from onnxtransform._core.errors import counted, listing
from onnxtransform._core.report import Report, Section
from onnxtransform._engine.engine import Engine
from onnxtransform._engine.schema import Schema
from onnxtransform._execution.messages import plan_sections


class PlanReport(Report):
    """For reading only. It holds text, and nothing of the model."""

    def __init__(
        self,
        engine: Engine,
        schema: Schema,
        read: Sequence[tuple[str, str, str]],
        named: Mapping[str, str],
        cached: bool,
    ) -> None:
        """``read`` lists the settings from the configuration, and ``named`` describes cells."""
        executor = engine.executor
        shape, rows = BatchShape.from_plain(schema.sample[0]), schema.sample[1]
        reserve = Reserve.total(engine.usual_reserve, engine.usual_reuse(cached))
        plan = engine.usual_plan(reserve)
        if engine.batching != schema.batching:
            shape = shape._replace(fixed_rows=None)
        if reason := engine.batching.alone_because:
            batch = f"1 row, because {reason}"
        else:
            count = shape.fixed_rows or min(plan.batch_rows, rows)
            batch = counted(count, "row")
            batch += " (fixed by the model)" if shape.fixed_rows else f", for a table of {rows}"
        settings, types = engine.settings, engine.prepared.input_types
        limit = format_bytes(settings.memory_limit) + (
            "" if settings.limit_given else " (from free memory)"
        )
        facts = [
            ("backend", executor.backend),
            ("batch size", batch),
            ("threads", settings.threads if plan.inline or plan.resident else plan.threads),
            ("memory limit", limit),
        ]
        inputs = [(n, types[n], text) for b in schema.bindings for n, text in b.sources().items()]
        empty = engine.prepared.graph.known.empty_inputs
        if len(caches := [row for row in inputs if row[0] in empty]) > 2:
            inputs = [row for row in inputs if row[0] not in empty]
            name, kind, _ = caches[0]
            inputs.append((f"{name} and {len(caches) - 1} more", kind, "empty caches"))
        outputs = [
            (o.name, named.get(o.name, o.type), listing(names, 4))
            for o, names in zip(schema.outputs, schema.result_names, strict=True)
        ]
        self._parts = [
            Section("Plan", (), facts),
            *[Section("Configuration", ("setting", "value", "from"), read)] * bool(read),
            Section(
                "Inputs", ("model input", "type", "fed from"), [[*map(str, row)] for row in inputs]
            ),
            Section(
                "Outputs", ("output", "one row", "columns"), [[*map(str, row)] for row in outputs]
            ),
            *plan_sections(
                plan,
                settings,
                executor.own_bytes(plan.program, not plan.resident) + reserve.nbytes,
                executor.peak_bytes(plan, reserve.nbytes),
            ),
        ]

    def _sections(self) -> list[Section]:
        return self._parts
