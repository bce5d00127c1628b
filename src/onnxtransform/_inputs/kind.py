"""The interface that each kind of input implements."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from onnxtransform._core.spec import Spec
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.requests import column_list
from onnxtransform._execution.settings import Settings
from onnxtransform._graph.graph import Graph
from onnxtransform._source.bundle import Bundle
from onnxtransform._source.configuration import Setting
from onnxtransform._tables import Table


@dataclass(frozen=True)
class Context:
    """The model, the table and the settings against which one ``fit`` binds its sources."""

    prepared: Prepared
    table: Table
    index: ColumnIndex
    bundle: Bundle
    by_name: bool
    """Whether the model came as a folder or a repository, whose configuration then counts."""
    settings: Settings
    batch_axes: Mapping[str, int]
    """An input that is listed has its rows on that axis, and not on its first."""
    sources: dict[str, Spec] = field(default_factory=dict)
    """All the sources that the user gave, of any kind, by model input."""
    read: list[Setting] = field(default_factory=list)
    """A kind adds the settings that it took from the model's configuration."""

    def columns(self, name: str, given: Any) -> list[Hashable]:
        """Give the names of the columns that a source for this input lists."""
        return self.index.resolve(column_list(given), f"for model input {name!r}")


class Kind(ABC):
    sources: ClassVar[tuple[type[Spec], ...]]
    """The classes that users write in ``inputs`` for this kind."""
    bindings: ClassVar[tuple[type[Binding], ...]]
    usual_input: ClassVar[str] = ""
    """Most models that take this kind have an input of this name."""
    cells: ClassVar[str] = ""
    """The words that a hint uses for the cells of such a column."""

    @abstractmethod
    def bind(self, sources: Mapping[str, Any], context: Context) -> list[Binding]:
        """Settle how each of these sources, which are all of this kind, feeds its input."""

    def is_taken_by(self, graph: Graph, bundle: Bundle) -> bool:
        """Tell whether a bare column is of this kind, for a model by name."""
        return self.usual_input in graph.inputs

    def spread(self, source: Any, context: Context) -> dict[str, Spec] | None:
        """Choose the inputs for a source that names none. With None, it feeds the only one."""
        return None

    def read_ahead(self, bundle: Bundle, sources: list[Any], by_name: bool) -> None:
        """Read the configuration that a fit would, so that a pickle can do without the folder."""
        return
