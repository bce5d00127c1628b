"""The planner and the runner by themselves, on made-up steps that know nothing of ONNX."""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxtransform._core.amounts import NOTHING, Amount
from onnxtransform._execution.scheduler.costs import CostTable
from onnxtransform._execution.scheduler.heap import HeapWatch
from onnxtransform._execution.scheduler.loader import Loader
from onnxtransform._execution.scheduler.memory import PooledMemory
from onnxtransform._execution.scheduler.plan import DoesNotFit, Request
from onnxtransform._execution.scheduler.planner import Planner
from onnxtransform._execution.scheduler.resident import Residence, plan_resident
from onnxtransform._execution.scheduler.runner import Runner
from onnxtransform._execution.scheduler.step import Cost, Program, Step, Weights
from onnxtransform._graph.tensors import BatchSizes, Shapes, TensorInfo

MIB = 2**20


@dataclass
class Ledger:
    """What the steps of one program have done."""

    held: float = 0
    most_held: float = 0
    loads: int = 0
    runs: list = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Fake(Step):
    """A run of layers, each of which adds its number to the sum of the step's inputs."""

    inputs: tuple
    outputs: tuple
    layers: tuple
    """Pairs of a number and the bytes of that layer's weights."""
    kind: str
    ledger: Ledger

    def cost(self, sizes):
        held, row = sum(size for _, size in self.layers), sizes.total(*self.outputs)
        tiles = {"tile_bytes": MIB, "tile_seconds": held / 8e9} if self.kind == "tiles" else {}
        return Cost(
            Weights(held, held / 2 * (self.kind == "splits"), held / 1e9, pooled=True, **tiles),
            parallel_seconds=Amount(0, held / 2e11 + 1e-8),
            heap=row * 2 if self.kind == "splits" else NOTHING,
            arena=row * 3 if self.kind == "splits" else NOTHING,
            buffers=row if self.kind == "whole" else NOTHING,
            thread_bytes=MIB / 8 * (self.kind == "splits"),
        )

    def split(self, most_bytes, sizes):
        if self.kind != "splits" or sum(size for _, size in self.layers) <= most_bytes:
            return (self,)
        names = [self.inputs, *((f"t{number}",) for number, _ in self.layers)]
        pairs = zip(itertools.pairwise(names), self.layers, strict=True)
        return [replace(self, inputs=i, outputs=o, layers=(layer,)) for (i, o), layer in pairs]

    def load(self, setup, work):
        held = 0 if setup.tiled else sum(size for _, size in self.layers)
        self.ledger.loads += 1
        self.ledger.held += held
        self.ledger.most_held = max(self.ledger.most_held, self.ledger.held)
        return held

    def unload(self, loaded, work):
        self.ledger.held -= loaded

    def run(self, loaded, inputs, work):
        batch = int(inputs[0][0])
        self.ledger.runs += [(batch, number) for number, _ in self.layers]
        return [np.array([batch, sum(x[1] for x in inputs) + sum(n for n, _ in self.layers)])]

    def largest_part(self, sizes):
        return f"layer {self.layers[0][0]}"


@dataclass
class Case:
    table: CostTable
    request: Request
    ledger: Ledger
    layers: int
    result: int
    """What a batch gives whose input is 0."""


def make_case(seed):
    random, ledger = np.random.default_rng(seed), Ledger()
    steps, values, numbers = [], {"x": 0}, itertools.count()
    for _ in range(random.integers(1, 12)):
        kind = random.choice(["tiles", "splits", "whole"])
        sizes = random.lognormal(np.log(MIB), 1.5, random.integers(1, 5) if kind == "splits" else 1)
        layers = tuple((next(numbers), int(size) + 1) for size in sizes)
        inputs = tuple(dict.fromkeys([list(values)[-1], str(random.choice(list(values)[-3:]))]))
        steps.append(Fake(inputs, (f"t{layers[-1][0]}",), layers, kind, ledger))
        values[steps[-1].outputs[0]] = sum(map(values.get, inputs)) + sum(n for n, _ in layers)
    count = next(numbers)
    places = {name: place for place, name in enumerate(["x", *(f"t{n}" for n in range(count))])}
    widths = random.lognormal(np.log(2000), 2, len(places)).astype(int) + 1
    shapes = [
        Shapes(
            places, [TensorInfo(onnx.TensorProto.FLOAT, (n, w), 4 * n * w) for w in widths.tolist()]
        )
        for n in BatchSizes.ROWS
    ]
    request = Request(
        budget=0,
        rows=int(random.choice([1, 7, 300, 100_000])),
        threads=int(random.choice([1, 2, 3, 8])),
        batch_size=random.choice([None, None, 1, 50]),
        cache=bool(random.random() < 0.8),
    )
    program = Program(tuple(steps), ("x",), steps[-1].outputs)
    result = values[steps[-1].outputs[0]]
    return Case(CostTable(program, BatchSizes(*shapes)), request, ledger, count, result)


def plan_with(case, times_the_least):
    planner = Planner(case.table, None)
    threads = case.request.threads if times_the_least > 1 else 1  # the least needs only one
    budget = planner.least(threads).least_bytes * times_the_least
    return planner.plan(replace(case.request, budget=budget)), budget


class Job:
    def __init__(self, number):
        self.number, self.results = number, []

    def feeds(self):
        return {"x": np.array([self.number, 0])}

    def finish(self, values):
        self.results.append(values[0].tolist())


def make_runner():
    pool = PooledMemory()
    return Runner(True, None, None, Loader(pool, HeapWatch(pool)))


def check_runs(case, plan, runner):
    jobs = [Job(number) for number in range(7)]
    case.ledger.runs.clear()
    runner.run(plan, jobs)
    for job in jobs:
        assert job.results == [[job.number, case.result]]
        assert [n for batch, n in case.ledger.runs if batch == job.number] == [*range(case.layers)]


SEEDS, FACTORS = st.integers(0, 2**32), st.floats(1, 40)
quick = settings(max_examples=60)


@quick
@given(SEEDS, FACTORS)
def test_every_step_runs_once_and_in_order_for_each_batch(seed, factor):
    case = make_case(seed)
    plan, _ = plan_with(case, factor)
    planned = [each.step for stage in plan.stages for each in stage.steps]
    assert [number for step in planned for number, _ in step.layers] == [*range(case.layers)]
    check_runs(case, plan, make_runner())


@quick
@given(SEEDS, FACTORS)
def test_a_plan_stays_within_its_budget(seed, factor):
    """The lower bound is counted here from the steps, and not taken from the planner."""
    case = make_case(seed)
    plan, budget = plan_with(case, factor)
    assert plan.peak_bytes <= budget
    make_runner().run(plan, map(Job, range(7)))
    sizes, steps = case.table.sizes, [each for stage in plan.stages for each in stage.steps]
    for stage in plan.stages:
        own = {each.step for each in stage.steps if not each.setup.tiled}
        held = sum(each.cost.weights.held for each in steps if each.kept or each.step in own)
        ends = max(
            sizes.total(*e.step.inputs, *e.step.outputs).at(plan.batch_rows) for e in stage.steps
        )
        assert (
            held + ends * (plan.wave_batches if stage.tiled else plan.workers) <= stage.peak_bytes
        )
    assert case.ledger.most_held < plan.peak_bytes
    assert plan.workers <= case.request.threads
    assert plan.batch_rows <= (case.request.batch_size or case.request.rows)


@settings(max_examples=25)
@given(SEEDS, st.lists(FACTORS, min_size=6, max_size=6))
def test_more_memory_never_gives_more_stages(seed, factors):
    case = make_case(seed)
    counts = [len(plan_with(case, factor)[0].stages) for factor in [1, *sorted(factors), 1e6]]
    assert counts == sorted(counts, reverse=True)
    assert counts[-1] == 1


@quick
@given(SEEDS)
def test_the_least_budget_is_the_least(seed):
    with pytest.raises(DoesNotFit) as caught:
        plan_with(make_case(seed), 0.999)
    assert caught.value.least_bytes == plan_with(make_case(seed), 1)[1]


@quick
@given(SEEDS, FACTORS)
def test_a_resident_plan_is_one_stage_that_is_loaded_once(seed, factor):
    case = make_case(seed)
    residence = Residence(case.table)
    budget = residence.least_bytes * factor
    plan, runner = (
        plan_resident(residence, replace(case.request, budget=budget)),
        make_runner(),
    )
    for _ in range(2):
        check_runs(case, plan, runner)
    assert (len(plan.stages), case.ledger.loads) == (1, len(case.table.program.steps))
    assert case.ledger.most_held < plan.peak_bytes <= budget
    runner.release()
    assert case.ledger.held == 0


@quick
@given(SEEDS, FACTORS, FACTORS)
def test_one_plan_unloads_what_another_has_kept(seed, first, second):
    case, runner = make_case(seed), make_runner()
    for factor in (first, second):
        plan, _ = plan_with(case, factor)
        check_runs(case, plan, runner)
    kept = [each for stage in plan.stages for each in stage.steps if each.kept]
    assert case.ledger.held == sum(each.cost.weights.held for each in kept)
