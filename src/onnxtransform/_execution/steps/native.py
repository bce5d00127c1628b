"""What the steps that run our own kernels have in common."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from onnxtransform._core.amounts import NOTHING, Amount
from onnxtransform._core.errors import ExecutionError, OnnxTransformError
from onnxtransform._core.types import FLOAT32, Array, DType
from onnxtransform._execution.scheduler.step import Cost, Loaded, Setup, Step, Weights
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.speeds import BYTES_PER_SECOND, FLOPS_PER_SECOND
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import BatchSizes

T = TypeVar("T")


class NativeStep(Step[Loaded]):
    """Stands in for ``node``, and for the nodes around it that its rule took over.

    A subclass writes ``compute``, and gives its costs through the four methods below that.
    """

    name: ClassVar[str]
    """The name of this step's operator in ``plan_`` and in ``profile``."""
    threaded: ClassVar[bool] = False
    """Whether its kernel uses the workspace's threads."""
    contiguous: ClassVar[bool] = True
    """False if its result is a strided view, which ONNX Runtime needs a copy of."""
    times_itself: ClassVar[bool] = False
    """Whether it tells the profiler of its parts."""
    replaces: tuple[str, ...] = ()
    """The outputs of a step that its rule gave before, and whose work it also does."""
    node: Node
    dtype: DType = FLOAT32
    """The element type of its output."""

    @property
    def dtypes(self) -> tuple[DType, ...]:
        """A step with several outputs overrides this, and computes a list of them."""
        return (self.dtype,)

    @abstractmethod
    def compute(self, loaded: Loaded, inputs: list[Any], work: Workspace) -> Array | list[Array]:
        """Raises ValueError or IndexError for inputs that ONNX Runtime would refuse too."""

    def weights(self) -> Weights:
        return Weights()

    def flops(self, sizes: BatchSizes) -> Amount:
        return NOTHING

    def scratch_bytes(self, sizes: BatchSizes) -> Amount:
        """Give the memory that it needs beyond its inputs and its output."""
        return NOTHING

    def thread_scratch_bytes(self) -> float:
        """Give the memory that it needs on each thread, however few the rows."""
        return 0.0

    def load(self, setup: Setup, work: Workspace) -> Loaded:
        """Only a step that has weights to hold overrides this."""
        return None  # type: ignore[return-value]

    @property
    def main_operators(self) -> tuple[tuple[str, int], ...]:
        """The operators that ``plan_`` lists inside it, each with its count."""
        return ()

    def cost(self, sizes: BatchSizes) -> Cost:
        traffic = sizes.total(*self.inputs, *self.outputs)
        seconds = traffic * (1 / BYTES_PER_SECOND) + self.flops(sizes) * (1 / FLOPS_PER_SECOND)
        return Cost(
            self.weights(),
            serial_seconds=NOTHING if self.threaded else seconds,
            parallel_seconds=seconds if self.threaded else NOTHING,
            buffers=self.scratch_bytes(sizes),
            pool_scratch=self.thread_scratch_bytes(),
            estimated="" if sizes.exact(self.outputs) else str(self.node),
        )

    def largest_part(self, sizes: BatchSizes) -> Node:
        return self.node

    def run(self, loaded: Loaded, inputs: list[Any], work: Workspace) -> list[Any]:
        result = self._guarded(self.compute, loaded, inputs, work)
        return result if isinstance(result, list) else [result]

    def _guarded(
        self,
        compute: Callable[[Loaded, Any, Workspace], T],
        loaded: Loaded,
        inputs: Any,
        work: Workspace,
    ) -> T:
        """Time the kernel if that is asked for, and blame its refusal on the node."""
        try:
            if work.profiler is None or self.times_itself:
                return compute(loaded, inputs, work)
            with work.profiler.timing(self.name, "native", work.threads if self.threaded else 1):
                return compute(loaded, inputs, work)
        except OnnxTransformError:
            raise
        except (IndexError, TypeError, ValueError) as error:
            raise ExecutionError(f"{self.node} failed: {error}") from None
