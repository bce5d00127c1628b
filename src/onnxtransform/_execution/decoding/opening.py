"""Choose who runs a decoder: the native layers where they take it, and else ONNX Runtime."""

from collections.abc import Mapping

from onnxtransform._execution.decoding.decoder import Decoder
from onnxtransform._execution.decoding.ort_decoder import OrtDecoder
from onnxtransform._execution.executor import analyse
from onnxtransform._execution.runtime import Runtime
from onnxtransform._graph.decoder_signature import read_signature
from onnxtransform._graph.graph import Graph


def open_decoder(graphs: Mapping[str, Graph], runtime: Runtime) -> Decoder:
    """The graphs are all those of the runtime. The choice never depends on the memory limit."""
    settings = runtime.settings
    signature = read_signature(analyse(each, settings.ort) for each in graphs.values())
    return OrtDecoder(signature, runtime)
