"""Write a Loop that runs a given number of rounds."""

from collections.abc import Callable, Sequence

import onnx
from onnx import TensorProto, helper

from onnxtransform._model.builder import Builder


def repeated(
    add: Builder,
    rounds: str,
    start: str,
    types: Sequence[onnx.TypeProto],
    one_round: Callable[[Builder, str, str], Sequence[str]],
) -> str:
    """Give the last result of a loop.

    ``one_round`` gets the round's number and the carried value, which is ``start`` at first. It
    gives the next carried value, and may give a second result, which is stacked over the rounds.
    """
    body = onnx.GraphProto(name=add.fresh("round"))
    inner, (number, go_on, carried) = add.inside(body), map(add.fresh, ("number", "go_on", "state"))
    whole, truth = (
        helper.make_tensor_type_proto(t, ()) for t in (TensorProto.INT64, TensorProto.BOOL)
    )
    body.input.extend(
        map(helper.make_value_info, (number, go_on, carried), (whole, truth, types[0]))
    )
    results = inner("Identity", go_on), *one_round(inner, number, carried)
    body.output.extend(map(helper.make_value_info, results, (truth, *types)))
    add("Loop", rounds, add.constant(True), start, body=body)
    outputs = add.graph.node[-1].output
    outputs.extend(add.fresh("stacked") for _ in types[1:])
    return str(outputs[-1])
