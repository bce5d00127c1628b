"""The ``plan_`` attribute: how a fitted estimator will score a table like the one it was given."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.byte_sizes import format_bytes
from onnxtransform._core.errors import counted, listing
from onnxtransform._core.report import Report, Section
from onnxtransform._engine.engine import Engine
from onnxtransform._engine.schema import Schema
from onnxtransform._execution.plan_facts import OperatorGroup, kept_bytes, stage_facts

_MOST_CACHES_SHOWN = 2


class InputFacts(NamedTuple):
    name: str
    type: str
    fed_from: str
    is_empty_cache: bool


class OutputFacts(NamedTuple):
    name: str
    type: str
    columns: tuple[str, ...]


class PlanReport(Report):
    """How a fitted estimator will score a table like the one that ``fit`` saw.

    It prints as a few tables. It holds plain values, and nothing of the model.

    Attributes
    ----------
    backend : {"ort", "stream"}
        The same as ``backend_``: whether the model stays loaded or is streamed.
    native : dict of str to int
        The native operators, such as ``"Trees"``, each with its count. ``"Layers"`` comes with the
        ``"MatMul"`` and ``"Attention"`` operators inside it.
    in_ort : int
        The number of operators that run in ONNX Runtime.
    not_native : named tuple or None
        Why a transformer's layers are not all native: a ``cause``, an ``explanation``, and the
        ``operator`` and ``node`` at fault.
    batch_size : int
        The number of rows in a batch.
    alone_because : str or None
        Why each row needs a run of its own, if it does.
    threads : int
        The number of threads.
    memory_limit, peak_bytes : int
        The limit and the predicted peak, in bytes.
    """

    def __init__(
        self,
        engine: Engine,
        schema: Schema,
        read: Sequence[tuple[str, str, str]],
        named: Mapping[str, str],
        cached: bool,
    ) -> None:
        """``read`` lists the settings from the configuration, and ``named`` describes cells."""
        executor, settings = engine.executor, engine.settings
        reserve = Reserve.total(engine.usual_reserve, engine.usual_reuse(cached))
        plan = engine.usual_plan(reserve)
        self.backend = executor.backend
        self.resident = plan.resident
        self.threads = settings.threads if plan.inline or plan.resident else plan.threads

        shape, self.table_rows = BatchShape.from_plain(schema.sample[0]), schema.sample[1]
        fixed_rows = shape.fixed_rows if engine.batching == schema.batching else None
        self.alone_because = engine.batching.alone_because or None
        self.batch_is_fixed = bool(fixed_rows)
        rows = fixed_rows or min(plan.batch_rows, self.table_rows)
        self.batch_size = 1 if self.alone_because else rows

        self.peak_bytes = round(executor.peak_bytes(plan, reserve.nbytes))
        self.unknown_size = plan.estimated or None
        """The part whose size depends on values, if the peak is only an estimate."""

        own_bytes = executor.own_bytes(plan.program, not plan.resident) + reserve.nbytes
        self.stages = stage_facts(plan, own_bytes)
        self.wave_batches, self.workers = plan.wave_batches, plan.workers
        self.kept_bytes = kept_bytes(plan)
        self.not_native = plan.program.left_to_ort
        self._describe(engine, schema, read, named)

    def _describe(
        self,
        engine: Engine,
        schema: Schema,
        read: Sequence[tuple[str, str, str]],
        named: Mapping[str, str],
    ) -> None:
        """Note what holds however the model is planned."""
        settings = engine.settings
        self.providers = tuple(provider.name for provider in settings.ort.providers)
        self.memory_limit, self.limit_given = settings.memory_limit, settings.limit_given
        types, empty = engine.prepared.input_types, engine.prepared.graph.known.empty_inputs
        self.configuration = list(read)
        """Each setting that was read, with its value and the file that it came from."""
        self.inputs = [
            InputFacts(name, str(types[name]), str(source), name in empty)
            for binding in schema.bindings
            for name, source in binding.sources().items()
        ]
        self.outputs = [
            OutputFacts(output.name, str(named.get(output.name, output.type)), tuple(columns))
            for output, columns in zip(schema.outputs, schema.result_names, strict=True)
        ]

    @property
    def operators(self) -> Counter[OperatorGroup]:
        return sum((Counter(stage.operators) for stage in self.stages), Counter())

    @property
    def native(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for group, count in self.operators.items():
            if group.native:
                counts.update({group.native: count, **{n: c * count for n, c in group.inside}})
        return dict(counts)

    @property
    def in_ort(self) -> int:
        return sum(count for group, count in self.operators.items() if not group.native)

    def _sections(self) -> list[Section]:
        limit = format_bytes(self.memory_limit) + (
            "" if self.limit_given else " (from free memory)"
        )
        facts = [
            ("backend", _backend(self)),
            ("batch size", _batch_size(self)),
            ("threads", self.threads),
            ("memory limit", limit),
        ]
        outputs = [(each.name, each.type, listing(each.columns, 4)) for each in self.outputs]
        return [
            Section("Plan", (), facts),
            Section("Configuration", ("setting", "value", "from"), self.configuration),
            Section("Inputs", ("model input", "type", "fed from"), _input_rows(self.inputs)),
            Section("Outputs", ("output", "one row", "columns"), outputs),
            *self._run_sections(),
        ]

    def _run_sections(self) -> list[Section]:
        return (_resident_sections if self.resident else _streamed_sections)(self)


def _backend(plan: PlanReport) -> str:
    """Word the backend. "ort" stands for any resident plan, whatever runs in it."""
    if not plan.resident or not plan.native:
        return plan.backend
    rest = "the rest in ONNX Runtime" if plan.in_ort else "nothing in ONNX Runtime"
    steps = dict.fromkeys(group.native for group in plan.operators if group.native)
    return f"{plan.backend} (resident), with native {', '.join(steps)} and {rest}"


def _batch_size(plan: PlanReport) -> str:
    rows = counted(plan.batch_size, "row")
    if plan.alone_because:
        return f"{rows}, because {plan.alone_because}"
    if plan.batch_is_fixed:
        return f"{rows} (fixed by the model)"
    return f"{rows}, for a table of {plan.table_rows}"


def _input_rows(inputs: Sequence[InputFacts]) -> list[tuple[str, str, str]]:
    caches = [each for each in inputs if each.is_empty_cache]
    if len(caches) <= _MOST_CACHES_SHOWN:
        return [each[:3] for each in inputs]
    summary = f"{caches[0].name} and {len(caches) - 1} more", caches[0].type, "empty caches"
    return [*(each[:3] for each in inputs if not each.is_empty_cache), summary]


def _resident_sections(plan: PlanReport) -> list[Section]:
    providers = [("providers", ", ".join(plan.providers))] if plan.in_ort else []
    facts = [*providers, ("operators", operators_in_words(plan.operators)), *closing_rows(plan)]
    return [Section("Resident" if plan.native else "ONNX Runtime", (), facts)]


def _streamed_sections(plan: PlanReport) -> list[Section]:
    facts = [
        ("wave", f"{plan.wave_batches} batches, {plan.workers} at a time"),
        ("kept loaded", format_bytes(plan.kept_bytes)),
        *closing_rows(plan),
    ]
    stages = [
        (
            number,
            operators_in_words(stage.operators),
            format_bytes(stage.weight_bytes),
            stage.loaded,
            stage.batches_at_once,
            format_bytes(stage.peak_bytes),
        )
        for number, stage in enumerate(plan.stages, 1)
    ]
    header = ("stage", "operators", "weights", "loaded", "batches at once", "peak")
    return [Section("Streaming", (), facts), Section("Stages", header, stages)]


def closing_rows(plan: PlanReport) -> list[tuple[str, str]]:
    peak = format_bytes(plan.peak_bytes)
    if plan.unknown_size:
        peak += f" (best effort: the size of the {plan.unknown_size} depends on values)"
    not_native = [("not native", str(plan.not_native))] if plan.not_native else []
    return [*not_native, ("predicted peak", peak)]


def operators_in_words(counts: Mapping[OperatorGroup, int]) -> str:
    return ", ".join(f"{count} {_group(group)}" for group, count in counts.items())


def _group(group: OperatorGroup) -> str:
    if not group.native:
        return "in ORT for each distinct value" if group.per_distinct_value else "in ORT"
    inside = " and ".join(f"{count} native {name}" for name, count in group.inside)
    return f"native {group.native}" + (f" (with {inside})" if inside else "")
