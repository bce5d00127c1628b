"""The parameters and attributes that the docstrings of the three estimators share."""

_MODEL = """
model : str, path-like, bytes or onnx.ModelProto
    The model, or the path of its file: ONNX, a model that LightGBM or XGBoost saved, or an
    OnnxStream ``model.txt``. The path may be ``hf://owner/repo[@revision]/file``. For a folder or
    ``hf://owner/repo``, the model's configuration decides the inputs and outputs that you leave
    out. See :ref:`Model files <pipelines#model-files>`, :ref:`Boosters <boosters>` and
    :ref:`Models by name <by-name>`.
variant : str, default=None
    For a folder or a repository, the suffix of the files to use, such as "q4" for
    ``model_q4.onnx``. See :ref:`Variants <by-name#variants>`.
"""

_INPUTS = """
inputs : dict or source, default=None
    Which columns feed which input, as ``{model input: source}``. A source is a column, a list of
    columns, or an :class:`Input`, :class:`Constant`, :class:`Text`, :class:`Image` or
    :class:`Audio`. A bare source feeds the model's only input, and a bare ``Text`` its token
    inputs. An input that you do not name takes the column of the same name or, if it is the only
    input, all columns. See
    :ref:`Binding columns to inputs <columns#binding-columns-to-inputs>`.
"""

_OPTIONS = """
handle_missing : {"error", "propagate"}, default="error"
    What happens to a row with a null that its input cannot hold. "error" raises a
    :class:`CastError`, and "propagate" gives the row null results. See
    :ref:`Casting <columns#casting>`.
batch_size : int or "auto", default="auto"
    The most rows in one run of the model. See :ref:`Rows and batches <rows>`.
mix_rows : bool, default=False
    Whether to batch a model in which rows change each other's results. By default such a model
    runs one row at a time. See :ref:`Models that mix rows <rows#models-that-mix-rows>`.
backend : {"auto", "ort", "stream"}, default="auto"
    "auto" keeps the model in memory if it fits ``memory_limit`` together with a batch, and
    otherwise streams its weights. "stream" always streams. "ort" leaves every operator to ONNX
    Runtime, with none of our own kernels. See :ref:`Streaming and memory <streaming>`.
memory_limit : int or str, default=None
    The most resident memory that the estimator adds to the process, in bytes or as text such as
    ``"256MiB"``. Without a limit, plans are made for 60% of the free memory. See
    :ref:`The limit <streaming#the-limit>`.
stream_options : dict, default=None
    Options for a streamed model: ``prefetch`` (True), ``cache`` (True) and ``activations`` (None,
    or the lossy "float16" or "uint8"). See :ref:`stream_options <streaming#stream_options>`.
threads : int, default=None
    The total number of threads. By default it is the number of CPUs that the process may use.
    See :ref:`Threads <runtime#threads>`.
providers : list, default=None
    ONNX Runtime's execution providers, as names or ``(name, options)`` pairs. By default the
    model runs on the CPU. See :ref:`Providers <runtime#providers>`.
fallback_to_cpu : bool, default=False
    Whether a provider that does not load is a warning rather than a :class:`ModelError`.
session_options : dict, default=None
    Attributes and config keys of ONNX Runtime's ``SessionOptions``. See
    :ref:`session_options <runtime#session_options>`.
embed_model : bool or "auto", default="auto"
    Whether pickles carry a model that was given by its path. "auto" embeds up to 256 MiB. See
    :ref:`Pickles <pipelines#pickles>`.
verbose : bool, default=False
    Whether to show a progress bar.
cache : str or path-like, default=None
    A folder that keeps each row's outputs, so that no row is scored twice. Threads, processes
    and other models may share it. See :ref:`The row cache <cache>`.
cache_limit : int or str, default="10GiB"
    The size of that folder, past which the least recently used rows are dropped.
"""

_ATTRIBUTES = """
backend_ : {"ort", "stream"}
    The backend in use.
plan_ : object
    A report of which column feeds which input, the batch size, native steps, stages and memory.
    Print it, or show it in a notebook.
n_features_in_ : int
    The number of columns that ``fit`` saw.
feature_names_in_ : ndarray of shape (n_features_in_,)
    The names of those columns. It is set only if they are all strings.
"""

SHARED = {"model": _MODEL, "inputs": _INPUTS, "options": _OPTIONS, "attributes": _ATTRIBUTES}
