"""Choose who runs a decoder: the native layers where they take it, and else ONNX Runtime."""

from collections.abc import Mapping

from onnxtransform._execution.decoding.decoder import Decoder
from onnxtransform._execution.decoding.native.decoder import NativeDecoder
from onnxtransform._execution.decoding.ort_decoder import OrtDecoder
from onnxtransform._execution.executor import analyse
from onnxtransform._execution.not_native import NotNative
from onnxtransform._execution.runtime import Runtime
from onnxtransform._execution.transformer.decoders.reading import read_decoding
from onnxtransform._graph.decoder_signature import read_signature
from onnxtransform._graph.graph import Graph


def open_decoder(graphs: Mapping[str, Graph], runtime: Runtime) -> Decoder:
    """The graphs are all those of the runtime.

    The two round differently, so the choice depends on neither the rows nor the memory limit.
    """
    settings = runtime.settings
    signature = read_signature(analyse(each, settings.ort) for each in graphs.values())
    if settings.backend == "ort" or not settings.ort.cpu_only:
        return OrtDecoder(signature, runtime)
    if isinstance(program := read_decoding(signature), NotNative):
        return OrtDecoder(signature, runtime, program)
    uses_ort = any(part.analysis.asked_runtime for part in signature.parts)
    return NativeDecoder(program, runtime, [*graphs.values()], uses_ort)
