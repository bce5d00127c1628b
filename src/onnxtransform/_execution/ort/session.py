"""One ONNX Runtime session, with our errors and with weights that we read ourselves."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort

from onnxtransform._core.errors import ExecutionError, ModelError, NodeError, UnknownCategoryError
from onnxtransform._core.message import Blank, fix
from onnxtransform._core.types import Array
from onnxtransform._execution.ort import providers as ep
from onnxtransform._execution.ort.equalities import separate_equalities
from onnxtransform._execution.ort.saturation import exact_products
from onnxtransform._execution.ort.session_options import make_session_options
from onnxtransform._graph.graph import Graph
from onnxtransform._model.ensembles import restore_tables
from onnxtransform._model.weights import stub_key

RUNTIME_VERSION: str = ort.__version__

_DEFAULTS = {
    "log_severity_level": 4,  # errors reach the user as exceptions
    "session.force_spinning_stop": True,
    # Otherwise int8 weights that are dequantized for a MatMul go through a lossy kernel.
    "session.qdq_matmulnbits_accuracy_level": 1,
}
_IN_PLACE = "session.use_external_initializer_file_buffers_directly"
_CPU = (ep.Provider(ep.CPU, {}),)


@dataclass(frozen=True)
class OrtSettings:
    """What the user chose for every session."""

    providers: tuple[ep.Provider, ...] = _CPU
    fallback_to_cpu: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def cpu_only(self) -> bool:
        return all(provider.name == ep.CPU for provider in self.providers)


_MANY_INPUTS = 64


class RunControl:
    """Lets another thread stop the runs that were given it."""

    def __init__(self) -> None:
        self.options = ort.RunOptions()

    def cancel(self) -> None:
        self.options.terminate = True


class Session:
    def __init__(
        self, graph: Graph, settings: OrtSettings, options: Mapping[str, Any], in_place: bool = True
    ) -> None:
        """``options`` override the user's own.

        With ``in_place``, ONNX Runtime uses our weight buffers as they are, which lowers the peak.
        Otherwise it copies them. That takes more memory while it loads and less afterwards, since
        it then keeps only the layout that it computes with.
        """
        defaults = {**_DEFAULTS, **exact_products(graph)}
        options = {**defaults, **settings.options, **options, _IN_PLACE: in_place}
        if any(provider.name == ep.DIRECT_ML for provider in settings.providers):
            options.setdefault("enable_mem_pattern", False)
        # Left to itself, ONNX Runtime maps the files, and dies of SIGBUS if one is truncated.
        keys = filter(None, map(stub_key, graph.initializers.values()))
        buffers = {key: graph.model.weights[key].read() for key in keys}
        self._session = _load(_serialized(graph), options, buffers, settings)
        self._buffers = buffers if in_place else None
        self._outputs, self._cpu_only = list(graph.outputs), settings.cpu_only

    def __del__(self) -> None:
        self._session = None  # before the buffers that it points into

    def run(self, feeds: dict[str, Any], control: RunControl | None = None) -> list[Any]:
        session = self._session
        if self._cpu_only or len(feeds) > _MANY_INPUTS:
            # Its Python wrapper takes quadratic time to check the names, which the core does again.
            session = getattr(session, "_sess", session)
        try:
            return session.run(self._outputs, feeds, control and control.options)  # type: ignore[no-any-return]
        except MemoryError:
            raise
        except Exception as error:
            raise _failed_run(error) from None

    def run_into(
        self, feeds: dict[str, Array], outputs: list[Array], control: RunControl | None
    ) -> None:
        """Write numeric results into ``outputs``. This fails if one has another shape."""
        binding = self._session.io_binding()
        for name, value in feeds.items():
            binding.bind_cpu_input(name, value)
        for name, out in zip(self._outputs, outputs, strict=True):
            binding.bind_output(name, "cpu", 0, out.dtype, out.shape, out.ctypes.data)
        try:
            self._session.run_with_iobinding(binding, control and control.options)
        except RuntimeError as error:
            raise _failed_run(error) from None

    def output_types(self) -> list[onnx.TypeProto]:
        """Give the output types as ONNX Runtime infers them. Only known sizes are kept."""
        return [_parse_type(output.type, output.shape) for output in self._session.get_outputs()]

    def end_profiling(self) -> list[tuple[str, float]]:
        """The operator and the seconds of each kernel that ran, for a session that profiles."""
        path = self._session.end_profiling()
        # Node names are written into the trace as they are, control characters and all.
        events = json.loads(Path(path).read_text("utf-8"), strict=False)
        os.remove(path)
        kernels = (e for e in events if e["cat"] == "Node" and e["name"].endswith("_kernel_time"))
        return [(event["args"]["op_name"], event["dur"] * 1e-6) for event in kernels]


def _serialized(graph: Graph) -> bytes:
    proto = graph.to_proto()
    separate_equalities(proto.graph, graph.model)
    restore_tables(proto.graph.node, graph.model)
    return bytes(proto.SerializeToString())


def _load(
    model: bytes, options: dict[str, Any], buffers: dict[str, Any], settings: OrtSettings
) -> Any:
    def load(providers: tuple[ep.Provider, ...]) -> Any:
        made = make_session_options(options)
        if buffers:
            sizes = [buffer.nbytes for buffer in buffers.values()]
            made.add_external_initializers_from_files_in_memory(
                [*buffers], [*buffers.values()], sizes
            )
        attached = ep.attach(providers, made)
        return ort.InferenceSession(model, made, attached, enable_fallback=False)

    session, reason = None, "its libraries or its device could not be used"
    if not settings.cpu_only:
        try:
            session = load(settings.providers)
        except Exception as error:
            reason = _plain(error)
    try:
        session = session or load(_CPU)
    except MemoryError:
        raise
    except Exception as error:
        raise _load_error(_plain(error)) from None
    for name, _ in settings.providers:
        if name not in session.get_providers():
            hint = "check its options, and that its drivers and libraries are installed."
            ep.not_loaded(name, reason, hint, settings.fallback_to_cpu)
    return session


def _load_error(message: str) -> ModelError:
    opset = re.search(r"Opset (\d+) is under dev.*domain (\S+) is till opset (\d+)", message, re.S)
    version = re.search(r"model IR version: (\d+), max supported IR version: (\d+)", message)
    if opset:
        used, newest = f"{opset[2]} opset {opset[1]}", f"opset {opset[3]}"
    elif version:
        used, newest = f"IR version {version[1]}", f"IR version {version[2]}"
    else:
        return ModelError(
            f"ONNX Runtime cannot load the model: {message}",
            "export the model again. Custom operators need "
            + fix(session_options={"custom_op_libraries": [Blank("path")]})
            + ".",
        )
    return ModelError(
        f"The model uses {used}, but ONNX Runtime {ort.__version__} supports up to {newest}.",
        f"upgrade onnxruntime, or export the model with {newest} or lower.",
    )


def _failed_run(error: Exception) -> ExecutionError:
    """ONNX Runtime gives every fault of a kernel one status, so only its words tell the kind."""
    kind = UnknownCategoryError if "Unknown Category" in str(error) else NodeError
    node = re.search(r"node\. Name:'(.*?)' Status Message", str(error), re.S)
    return kind(_plain(error)).at(node[1] if node else None)


def _plain(error: Exception) -> str:
    return re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error)).strip()


def _parse_type(text: str, shape: list[Any]) -> onnx.TypeProto:
    """Parse a type's name, such as 'seq(tensor(float))'."""
    outer, _, inner = text.removesuffix(")").partition("(")
    if outer == "seq":
        return onnx.helper.make_sequence_type_proto(_parse_type(inner, []))
    if outer == "optional":
        return onnx.helper.make_optional_type_proto(_parse_type(inner, []))
    if outer == "map":
        key, _, value = inner.partition(",")
        code = onnx.TensorProto.DataType.Value(key.upper())
        return onnx.helper.make_map_type_proto(code, _parse_type(value, []))
    # An empty shape stands for a scalar and for unknown rank alike.
    dims = [size if isinstance(size, int) else None for size in shape] or None
    return onnx.helper.make_tensor_type_proto(onnx.TensorProto.DataType.Value(inner.upper()), dims)
