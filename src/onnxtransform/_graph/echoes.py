"""Find outputs that only repeat an input, as ML.NET writes for each column that it trained on."""

from onnxtransform._graph.graph import Graph


def echoes(graph: Graph) -> dict[str, str]:
    """Map each output that only repeats an input to that input, if it feeds nothing else."""
    found = {}
    for output in graph.outputs:
        name = output
        while (node := graph.producers.get(name)) and node.op == "Identity":
            name = node.input(0)
        if name in graph.inputs:
            found[output] = name
    computed = [name for name in graph.outputs if name not in found]
    if not found or not computed:
        return {}
    used = {name for node in graph.upstream(computed) for name in node.reads}
    return {output: name for output, name in found.items() if name not in used}
