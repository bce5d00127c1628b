"""The ``plan_`` of a task that runs a decoder."""

from collections import Counter
from collections.abc import Mapping, Sequence

from onnxtransform._core.byte_sizes import format_bytes
from onnxtransform._core.errors import counted
from onnxtransform._core.report import Section
from onnxtransform._engine.engine import Engine
from onnxtransform._engine.report import PlanReport, closing_rows, operators_in_words
from onnxtransform._execution.decoding.decoder import DecodingFacts, Demand
from onnxtransform._execution.plan_facts import OperatorGroup


class DecodingReport(PlanReport):
    """Its ``batch_size`` is the number of the longest rows that are live at once."""

    def __init__(
        self,
        engine: Engine,
        facts: DecodingFacts,
        demand: Demand,
        read: Sequence[tuple[str, str, str]],
        named: Mapping[str, str],
    ) -> None:
        self._describe(engine, engine.schema, read, named)
        self.backend, self.resident = facts.backend, facts.backend == "ort"
        self.threads, self.table_rows = engine.settings.threads, engine.schema.sample[1]
        self.batch_size = min(facts.live_rows, demand.rows)
        self.alone_because = self.unknown_size = None
        self.batch_is_fixed = False
        self.peak_bytes, self.kept_bytes = facts.peak_bytes, facts.kept_bytes
        self.not_native = facts.not_native
        self._facts, self._demand = facts._replace(operators=dict(facts.operators)), demand

    @property
    def operators(self) -> Counter[OperatorGroup]:
        return Counter(self._facts.operators)

    def _run_sections(self) -> list[Section]:
        facts, demand = self._facts, self._demand
        weights = format_bytes(facts.weight_bytes)
        if facts.kept_bytes < facts.weight_bytes:
            weights += f", of which {format_bytes(facts.kept_bytes)} stay loaded"
        rows = [
            ("providers", ", ".join(self.providers) if self.in_ort else None),
            ("operators", operators_in_words(self.operators)),
            ("weights", weights),
            ("shared prefix", demand.shared_tokens and counted(demand.shared_tokens, "token")),
            ("longest row", counted(demand.tokens, "token") + " of its own, with the new ones"),
            ("tokens in a pass", facts.pass_tokens and f"at most {facts.pass_tokens}"),
            ("keys and values", format_bytes(facts.cache_bytes)),
            *closing_rows(self),
        ]
        return [Section("Decoding", (), [row for row in rows if row[1]])]
