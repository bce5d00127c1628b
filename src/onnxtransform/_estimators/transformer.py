"""OnnxTransformer: a model's outputs as new columns."""

from typing import Any, Self

import numpy as np
import sklearn
from sklearn.base import TransformerMixin

from onnxtransform._core.errors import SchemaError, check_choice
from onnxtransform._core.public import public
from onnxtransform._core.types import Array
from onnxtransform._estimators.base import OnnxEstimator
from onnxtransform._scorer.table_scorer import TableScorer, column_text
from onnxtransform._tables import LIBRARIES


@public
# scikit-learn's own wrapping for set_output goes through NumPy, which loses the columns' types.
class OnnxTransformer(TransformerMixin, TableScorer, OnnxEstimator, auto_wrap_output_keys=None):  # type: ignore[misc, call-arg]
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.transformer_tags.preserves_dtype = []
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Bind columns to inputs, try the model on a few rows, and fix the output columns."""
        self._fit(X)
        return self

    def transform(self, X: Any) -> Any:
        """Score each row of ``X``, and return a table of the same kind. Works unfitted too.

        A lazy table comes back lazy, whatever ``set_output`` says.
        """
        configured = vars(self).get("_sklearn_output_config", {}).get("transform")
        library = LIBRARIES.get(configured or sklearn.get_config()["transform_output"])
        return self._transform_any(X, library)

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
        kept = [column_text(name) for name in schema.keep]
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
