"""Make a session of a run of a program's operations."""

import contextlib
from typing import Any

import numpy as np
import onnx
from onnx import helper

from onnxtransform._backends.profiler import Profiler
from onnxtransform._backends.session import Session
from onnxtransform._backends.settings import Settings
from onnxtransform._backends.stream.memory import SMALLEST_POOLED_BYTES, WorkingMemory
from onnxtransform._backends.stream.program import Program
from onnxtransform._core.errors import ExecutionError
from onnxtransform._model import graph as g
from onnxtransform._model.rewrites.narrow_floats import NARROW_TYPES, widen_boundary
from onnxtransform._model.shapes import declared_and_inferred_types

_MOST_SHAPES = 16
_SHAPE_ELEMENTS = 8


class OrtStep:
    def __init__(self, session: Session, inputs: list[str], outputs: list[str]) -> None:
        self.session, self.inputs, self.outputs = session, inputs, outputs
        self._seen: dict[object, list[tuple[tuple[int, ...], Any]]] = {}
        self._predictable = True

    def run(self, inputs: list[Any], memory: WorkingMemory, options: Any) -> list[Any]:
        """Results are written into our own buffers once their shapes are known from a like run."""
        inputs = [memory.contiguous(x) if _is_numeric(x) else x for x in inputs]
        feeds = dict(zip(self.inputs, inputs, strict=True))
        if not self._predictable or not all(map(_is_numeric, inputs)):
            return self.session.run(feeds, options)
        like = tuple(
            (x.shape, x.dtype.kind == "i" and x.size <= _SHAPE_ELEMENTS and x.tobytes())
            for x in inputs
        )
        if expected := self._seen.get(like):
            results = [memory.empty(*each) for each in expected]
            with contextlib.suppress(ExecutionError):  # the plain run tells if that was a real one
                self.session.run_into(feeds, results, options)
                return results
            del results
        results = self.session.run(feeds, options)
        if expected or not all(map(_is_numeric, results)):
            self._predictable = False
        elif any(each.nbytes >= SMALLEST_POOLED_BYTES for each in results):
            if len(self._seen) >= _MOST_SHAPES:
                self._seen = {}
            self._seen[like] = [(each.shape, each.dtype) for each in results]
        return results


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


class StepBuilder:
    """Steps must first be built in order: where onnx cannot infer a type, its producer tells it."""

    def __init__(self, program: Program, settings: Settings, profiler: Profiler | None) -> None:
        self._program, self._settings, self._profiler = program, settings, profiler
        graph = program.model.proto.graph
        self._tensors = {tensor.name: tensor for tensor in graph.initializer}
        self._sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        self._types = declared_and_inferred_types(program.model.proto)
        if any(g.attribute(node, "ceil_mode") for node in g.all_nodes(graph.node)):
            # onnx and ORT disagree on such a pool's size, and an input's shape is enforced.
            self._types = {name: self._declared(name).type for name in self._types}
        for op in program.ops:
            if op.native and op.outputs[0] not in self._types:
                element = helper.np_dtype_to_tensor_dtype(op.native.dtype)
                self._types[op.outputs[0]] = helper.make_tensor_type_proto(element, None)

    def build(self, start: int, stop: int, threads: int, arena: bool) -> OrtStep:
        program, whole = self._program, self._program.model.proto
        ops = program.ops[start:stop]
        nodes = program.in_order(node for op in ops for node in op.nodes)
        made = (
            {name for node in nodes for name in node.output}
            | self._tensors.keys()
            | self._sparse.keys()
        )
        inputs = list(dict.fromkeys(name for op in ops for name in op.inputs if name not in made))
        outputs = [
            name for op in ops for name in op.outputs if program.last_use.get(name, 0) >= stop
        ]
        used = dict.fromkeys([*(name for node in nodes for name in g.reads(node)), *outputs])

        model = onnx.ModelProto(ir_version=whole.ir_version, opset_import=whole.opset_import)
        graph = model.graph
        graph.name = f"operations {start} to {stop}"
        graph.node.extend(nodes)
        graph.initializer.extend(self._tensors[name] for name in used if name in self._tensors)
        graph.sparse_initializer.extend(self._sparse[name] for name in used if name in self._sparse)
        graph.input.extend(helper.make_value_info(name, self._types[name]) for name in inputs)
        graph.output.extend(self._declared(name) for name in outputs)
        # A custom operator may have no type inference of its own.
        custom = (name for node in nodes if not g.standard_op(node) for name in g.writes(node))
        graph.value_info.extend(
            self._declared(n) for n in custom if n in self._types and n not in outputs
        )
        elements = {
            name: self._types[name].tensor_type.elem_type for name in outputs if name in self._types
        }
        widen_boundary(graph, elements)

        weights = program.model.weights
        session = Session(
            model,
            weights,
            self._settings,
            options={
                "intra_op_num_threads": threads,
                "enable_cpu_mem_arena": arena,
                "enable_mem_pattern": False,
            },
            profiler=self._profiler,
        )
        if unknown := [name for name in outputs if name not in self._types]:
            found = dict(zip(outputs, session.output_types(), strict=True))
            self._types.update({name: found[name] for name in unknown})
            if any(found[name].tensor_type.elem_type in NARROW_TYPES for name in unknown):
                session.close()
                return self.build(start, stop, threads, arena)
        return OrtStep(session, inputs, outputs)

    def _declared(self, name: str) -> onnx.ValueInfoProto:
        value = onnx.ValueInfoProto(name=name, type=self._types.get(name))
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
        return value
