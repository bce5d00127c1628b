"""OnnxTransformer: a model's outputs as new columns."""

import os
from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import sklearn
from sklearn.base import TransformerMixin

from onnxtransform._core.columns import Column, single_columns
from onnxtransform._core.errors import SchemaError, check_choice, listing
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import Array
from onnxtransform._estimators.base import OnnxEstimator
from onnxtransform._estimators.by_name import with_configured_outputs
from onnxtransform._estimators.shipping import Shipment
from onnxtransform._graph.graph import Graph
from onnxtransform._model.builder import Builder
from onnxtransform._model.fields import Field
from onnxtransform._scoring.columns import ColumnIndex
from onnxtransform._scoring.fitting import Choices
from onnxtransform._tables import LIBRARIES, LazyTable, Table, read_lazy


# scikit-learn's own wrapping for set_output goes through NumPy, which loses the columns' types.
class OnnxTransformer(TransformerMixin, OnnxEstimator, auto_wrap_output_keys=None):  # type: ignore[misc, call-arg]
    """Run an ONNX model on the rows of a table.

    Parameters
    ----------
    model : path, bytes or onnx.ModelProto
        The path may also be ``hf://owner/repo[@revision]/file``, or that of an OnnxStream
        ``model.txt``. For a folder, or ``hf://owner/repo``, the model's configuration decides
        what ``inputs`` and ``outputs`` leave out.
    inputs : dict or source, optional
        ``{model input: source}``, where a source is a column, a list of columns, an
        :class:`Input`, :class:`Constant`, :class:`Text` or :class:`Image`. A bare source feeds a
        model's only input, and a bare ``Text`` its token inputs. Inputs that are not named take
        the column of the same name, or else all columns.
    outputs : str, list or dict, optional
        Tensor names, or ``{column name: tensor name or Output}``. By default, the graph's outputs.
    layout : {"flat", "nested"}, default="flat"
        A column per element, or a column per output.
    keep : list or "all", optional
        Columns to copy in front of the outputs.
    handle_missing : {"error", "propagate"}, default="error"
        For a null that an input's type cannot hold. "propagate" makes that row's outputs null.
    batch_size : int or "auto", default="auto"
        The most rows in one run of the model.
    mix_rows : bool, default=False
        Whether to batch a model in which rows change each other's results.
    backend : {"auto", "ort", "stream"}, default="auto"
        "auto" uses ONNX Runtime if the model and a batch fit ``memory_limit``, and else streams.
    memory_limit : int or str, optional
        Bytes, or text such as "256MiB". By default, a share of the free memory.
    stream_options : dict, optional
        ``prefetch`` (True), ``cache`` (True) and ``activations`` (None, "float16" or "uint8").
    threads : int, optional
        By default, the CPUs that this process may use.
    providers : list, optional
        ONNX Runtime's execution providers, as names or ``(name, options)``. By default, the CPU.
    fallback_to_cpu : bool, default=False
        Whether a provider that does not load is only a warning.
    session_options : dict, optional
        Attributes and config keys of ONNX Runtime's ``SessionOptions``.
    embed_model : bool or "auto", default="auto"
        Whether pickles carry the model. "auto" embeds up to 256 MiB.
    verbose : bool, default=False
        Whether to show a progress bar.
    cache : path, optional
        A folder in which each row's outputs are kept, so that no row is scored twice. Threads,
        processes and other models may share it.
    cache_limit : int or str, default="10GiB"
        The size of that folder, past which the least recently used rows go.

    Attributes
    ----------
    backend_ : {"ort", "stream"}
    plan_ : object
        Print it to see which column feeds which input, the batch size, stages and memory.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Set if the table's columns are all named by strings.
    """

    outputs: Any
    layout: str
    keep: Any

    def __init__(
        self,
        model: Any,
        *,
        inputs: Any = None,
        outputs: Any = None,
        layout: str = "flat",
        keep: Any = None,
        handle_missing: str = "error",
        batch_size: int | str = "auto",
        mix_rows: bool = False,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        stream_options: dict[str, Any] | None = None,
        threads: int | None = None,
        providers: Any = None,
        fallback_to_cpu: bool = False,
        session_options: dict[str, Any] | None = None,
        embed_model: bool | str = "auto",
        verbose: bool = False,
        cache: str | os.PathLike[str] | None = None,
        cache_limit: int | str = "10GiB",
    ) -> None:
        self._store(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _choices(self, graph: Graph, config: dict[str, Any] | None) -> Choices:
        choices = Choices(
            self.inputs, self.outputs, self.layout, self.keep, self._propagates, self.mix_rows
        )
        if config and self.outputs is None:
            return with_configured_outputs(choices, config, graph)
        return choices

    def fit(self, X: Any, y: Any = None) -> Self:
        """Bind columns to inputs, try the model on a few rows, and fix the output columns."""
        self._fit(X)
        return self

    def transform(self, X: Any) -> Any:
        """Score each row of ``X``, and return a table of the same kind. Works unfitted too.

        A lazy table comes back lazy, whatever ``set_output`` says.
        """
        fitted = self._stand_in(X)
        if lazy := read_lazy(X):
            fitted._engine()  # opened before the copy is made, so that both have it
            return fitted._twin()._transform_lazily(lazy)
        configured = vars(self).get("_sklearn_output_config", {}).get("transform")
        library = LIBRARIES.get(configured or sklearn.get_config()["transform_output"])
        return fitted._transform(X, library=library)

    def _transform_lazily(self, lazy: LazyTable) -> Any:
        schema, columns = self._schema, lazy.names
        needed = set(schema.needed)
        # Otherwise all columns bind by position, or the error should see them all.
        if schema.named and not schema.keep_all and needed and needed <= set(columns):
            columns = [name for name in columns if name in needed]
        empty_result = self._transform(lazy.empty(columns), Notices())
        return lazy.map(Shipment(self), columns, empty_result)

    def _transform(
        self, X: Any, notices: Notices | None = None, library: type[Table] | None = None
    ) -> Any:
        table, index, results = self._score(X, notices)
        schema = self._schema
        if schema.keep_all and schema.named and table.named and len(table.names) > len(schema.keep):
            new = [name for name in table.names if name not in schema.keep]
            if new:
                raise SchemaError(
                    f"keep='all' would lose {listing(new)}, which the table did not have in fit.",
                    "drop those columns, or fit again.",
                )
        keep = index.positions(schema.keep)
        if library is None or (isinstance(table, library) and table.named):
            return table.assemble(keep, results)
        kept = zip(single_columns(table.select(keep)), schema.keep, strict=True)
        # A frame may adopt an array as it is, and a write into the result would then change X.
        own = [
            Column(_text(name), v.copy() if isinstance(v, np.ndarray) else v)
            for (_, v), name in kept
        ]
        return library.build([*own, *results], table)

    def _export(self, add: Builder, fields: list[Field]) -> list[Field]:
        kept = [
            fields[place]
            for place in ColumnIndex(self._schema.columns_in).positions(self._schema.keep)
        ]
        return [*kept, *(field for output in self._export_model(add, fields) for field in output)]

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose what ``transform`` returns: "default" (its input's kind), "pandas" or "polars"."""
        if transform is not None:
            check_choice("transform", transform, ("default", *LIBRARIES))
            self._sklearn_output_config = {"transform": transform}  # the name that clone copies
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the kept columns, and then of the outputs."""
        self._check_fitted()
        schema = self._schema
        kept = [_text(name) for name in schema.keep]
        if input_features is not None:
            given = list(input_features)
            if hasattr(self, "feature_names_in_") and given != schema.columns_in:
                raise SchemaError(
                    "input_features is not equal to feature_names_in_.", "leave it out."
                )
            if len(given) != self.n_features_in_:
                raise SchemaError(
                    "input_features should have length equal to number of features "
                    f"({self.n_features_in_}), got {len(given)}.",
                    "leave it out.",
                )
            kept = [given[schema.columns_in.index(name)] for name in schema.keep]
        return np.array([*kept, *(name for names in schema.result_names for name in names)], object)


def _text(name: Hashable) -> str:
    """As scikit-learn names the columns of an array."""
    return f"x{name}" if isinstance(name, int) else str(name)
