"""Lower a graph to a program: native steps where a rule matches, and segments in between."""

import itertools
from collections.abc import Sequence
from typing import Any

import onnx

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._execution.ort.session import OrtSettings
from onnxtransform._execution.rules.rule import GraphView, Rule
from onnxtransform._execution.rules.text_columns import text_operations
from onnxtransform._execution.scheduler.step import Program, Step
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._execution.steps.per_value import PerValueSegment
from onnxtransform._execution.steps.segment import SegmentContext, UncutRun, WholeModel
from onnxtransform._execution.steps.segment_graph import SegmentGraphs, SegmentNode
from onnxtransform._execution.transformer.search import Found
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node

_Work = NativeStep[Any] | SegmentNode
_MOST_SIBLINGS = 3  # a layer's queries, keys and values


def lower(
    analysis: Analysis,
    batch: BatchShape,
    rules: Sequence[Rule],
    settings: OrtSettings,
    in_place: bool,
    layers: Found,
) -> Program:
    """The program runs batches of any shape. ``batch`` only lets the rules see ranks and types."""
    graph, graphs = analysis.graph, SegmentGraphs(analysis)
    work = _match(graphs, batch, rules, layers.steps)
    natives = [each for each in work if isinstance(each, NativeStep)]
    for step in natives:
        for name, dtype in zip(step.outputs, step.dtypes, strict=True):
            element_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
            graphs.learnt[name] = onnx.helper.make_tensor_type_proto(element_type, None)
    strided = {step.outputs[0] for step in natives if not step.contiguous}
    context = SegmentContext(graphs, settings, in_place, strided)
    inputs, needed = tuple(graph.inputs), set(graph.outputs)
    others = [each for each in work if isinstance(each, SegmentNode)]
    left_out = layers.left_out({name for each in others for name in each.outputs})
    per_value = text_operations(graph, others) if rules and not batch.fixed_rows else []
    if not natives and not per_value:
        operations = [each for each in _arrange(work) if isinstance(each, SegmentNode)]
        whole = WholeModel(UncutRun(context, operations or [SegmentNode(None, inputs, ())], needed))
        return Program((whole,), inputs, graph.outputs, True, left_out)

    taken = {each for run in per_value for each in run}
    work = [each for each in work if each not in taken]
    steps: list[Step[Any]] = []
    for _, group in itertools.groupby(
        reversed(_arrange(work)), lambda w: isinstance(w, SegmentNode)
    ):
        later_first = list(group)
        if operations := [each for each in later_first[::-1] if isinstance(each, SegmentNode)]:
            steps.append(UncutRun(context, operations, needed).segment(0, len(operations)))
        steps += [each for each in later_first if isinstance(each, NativeStep)]
        needed.update(name for each in later_first for name in each.inputs)
    steps += [PerValueSegment(UncutRun(context, run, needed), 0, len(run)) for run in per_value]
    uses_ort = not all(isinstance(step, NativeStep) for step in steps)
    return Program(tuple(steps[::-1]), inputs, graph.outputs, uses_ort, left_out)


def _match(
    graphs: SegmentGraphs,
    batch: BatchShape,
    rules: Sequence[Rule],
    layers: Sequence[NativeStep[Any]],
) -> list[_Work]:
    """This goes backwards, so that a node is left out once all its consumers have been replaced."""
    graph = graphs.graph
    by_end: dict[str, list[tuple[Rule, GraphView]]] = {}
    for rule in rules:
        view = GraphView(graphs.analysis, batch, {**rule.forms, **rule.contrib})
        for operator in (*rule.ends, *rule.contrib):
            by_end.setdefault(operator, []).append((rule, view))
    first: list[_Work] = []
    others: list[_Work] = []

    def take(node: Node) -> _Work:
        if own := graph.known.own_nodes.get(node.writes[0]):
            from onnxtransform._execution.contributions.rule import own_step

            of_trees = next((view for _, view in by_end.get("TreeEnsemble", ())), None)
            others.append(own_step(node, own, of_trees or GraphView(graphs.analysis, batch, {})))
            return others[-1]
        for rule, view in by_end.get(node.full_op, ()):
            if view.understands(node) and (step := rule.match(node, view)):
                for found in (first, others) if step.replaces else ():
                    found[:] = [each for each in found if each.outputs != step.replaces]
                # A step that only reads the feeds goes first, where it splits no session in two.
                at_once = rule.saves == "time" and all(n in graph.inputs for n in step.inputs)
                (first if at_once else others).append(step)
                return step
        others.append(graphs.operation(node))
        return others[-1]

    wanted, later = set(graph.outputs), set[Node]()
    for step in reversed(layers):
        given = set(step.outputs)
        following = [node for node in _following(graph, given) if node not in later]
        for node in reversed(following):
            if not wanted.isdisjoint(node.writes) and given.isdisjoint(node.writes):
                wanted.update(take(node).inputs)
        later.update(following)
        others.append(step)
        wanted.update(step.inputs)
    for node in reversed(graph.nodes):
        if not wanted.isdisjoint(node.writes) and node not in later:
            wanted.update(take(node).inputs)
    # An initializer that is needed as a value comes out of an operation without a node.
    values = [SegmentNode(None, (), (name,)) for name in sorted(wanted & graph.stored)]
    return [*first[::-1], *values, *others[::-1]]


def _following(graph: Graph, tensors: set[str]) -> dict[Node, None]:
    """The nodes that write these tensors, or depend on them, in order."""
    reached, found = set(tensors), dict[Node, None]()
    for node in graph.nodes if tensors else ():
        if not (reached.isdisjoint(node.reads) and reached.isdisjoint(node.writes)):
            found[node] = None
            reached.update(node.writes)
    return found


def _arrange(work: list[_Work]) -> list[_Work]:
    """Put native steps on the same inputs side by side, which saves the sessions between them.

    Constants are computed just before their first use.
    """
    constants = {each.outputs[0]: each for each in work if _is_constant(each)}
    groups: list[list[_Work]] = []
    siblings: dict[tuple[str, ...], list[_Work]] = {}
    for each in itertools.filterfalse(_is_constant, work):
        native = isinstance(each, NativeStep)
        if native and 0 < len(group := siblings.get(each.inputs, [])) < _MOST_SIBLINGS:
            group.append(each)
            continue
        groups += [[constants.pop(name)] for name in each.inputs if name in constants]
        groups.append([each])
        if native:
            siblings[each.inputs] = groups[-1]
    return [*itertools.chain.from_iterable(groups), *constants.values()]


def _is_constant(work: _Work) -> bool:
    return not work.inputs and len(work.outputs) == 1
