"""The ``plan_`` attribute: how a fitted estimator will score a table like the one it was given."""

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.bindings import Binding
from onnxtransform._core.byte_sizes import format_bytes
from onnxtransform._core.errors import counted, listing, short
from onnxtransform._core.report import Report, Section
from onnxtransform._scoring.engine import Engine
from onnxtransform._scoring.schema import Schema


class Plan(Report):
    """For reading only. It holds text, and nothing of the model."""

    def __init__(self, schema: Schema, engine: Engine) -> None:
        shape, rows = BatchShape.from_plain(schema.sample[0]), schema.sample[1]
        schedule = engine.backend.schedule(shape, rows)
        if reason := schema.batching.alone_because:
            batch = f"1 row, because {reason}"
        else:
            count = shape.fixed_rows or min(schedule.batch_rows(shape), rows)
            batch = counted(count, "row")
            batch += " (fixed by the model)" if shape.fixed_rows else f", for a table of {rows}"
        settings, types = engine.settings, engine.prepared.input_types
        limit = format_bytes(settings.memory_limit) + (
            "" if settings.limit_given else " (from free memory)"
        )
        facts = [
            ("backend", engine.backend.name),
            ("batch size", batch),
            ("threads", settings.threads),
            ("memory limit", limit),
        ]
        inputs = [(n, types[n], text) for b in schema.bindings for n, text in _sources(b).items()]
        outputs = [
            (o.name, o.type, listing(names, 4))
            for o, names in zip(schema.outputs, schema.result_names, strict=True)
        ]
        self._parts = [
            Section("Plan", (), facts),
            Section(
                "Inputs", ("model input", "type", "fed from"), [[*map(str, row)] for row in inputs]
            ),
            Section(
                "Outputs", ("output", "one row", "columns"), [[*map(str, row)] for row in outputs]
            ),
            *schedule.sections(),
        ]

    def _sections(self) -> list[Section]:
        return self._parts


def _sources(binding: Binding) -> dict[str, str]:
    """What feeds each of the binding's inputs."""
    source, options = listing(binding.columns, 12), binding.options
    if binding.kind == "constant":
        source = f"the constant {short(binding.value)}"
    elif binding.kind == "text":
        most = options["max_length"]
        source = f"the tokens of {source}" + (f", at most {most}" if most else "")
    elif binding.kind == "image":
        source = f"the {options['channels']} images in {source}"
    others = {**binding.companions, "padding": binding.mask}
    described = {name: f"the {role} of {binding.input!r}" for role, name in others.items() if name}
    return {binding.input: source, **described}
