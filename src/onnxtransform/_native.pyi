"""The C++ core. Calls that do real work release the GIL; a failed read raises ModelError."""

from collections.abc import Sequence
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

SLAB_BYTES: int
"""The most memory that a MatMul which is not held takes for its weight."""

def pages(nbytes: int) -> NDArray[np.uint8]:
    """Zeroed memory that goes back to the operating system when it is freed."""

def trim_heap(top_bytes: int = 0) -> None:
    """Give malloc's free pages back, and up to `top_bytes` from the top of this thread's heap."""

class BufferPool:
    """Pages that return to the pool when their array is freed."""

    def __init__(self) -> None: ...
    def take(self, nbytes: int) -> NDArray[np.uint8]: ...
    def set_limit(self, nbytes: int) -> None:
        """Idle buffers are freed while the pool would hold more than this."""

    @property
    def nbytes(self) -> int: ...

def kernel_sets() -> list[str]:
    """The instruction sets that this processor can run, fastest first."""

class ThreadPool:
    """Threads and scratch memory for one caller at a time."""

    def __init__(self, threads: int) -> None: ...
    def cancel(self) -> None:
        """From any thread: make running and later work raise."""

class File:
    @staticmethod
    def open(path: bytes, keep_open: bool = True) -> File: ...
    @staticmethod
    def of_bytes(data: bytes) -> File: ...
    @property
    def size(self) -> int: ...
    @property
    def bytes_read(self) -> int: ...
    @property
    def seconds_reading(self) -> float: ...
    def begin_use(self) -> None:
        """Until each use has ended, reads need not open the file again."""
    def end_use(self) -> None: ...
    def changed(self) -> bool: ...
    def status_time(self) -> int:
        """When the file was last written to, renamed, linked or given other permissions."""
    def check_range(self, offset: int, length: int) -> None: ...
    def read(self, offset: int, length: int) -> bytes: ...
    def read_into(self, offset: int, out: NDArray[np.uint8]) -> None: ...

class LimitPassed(Exception):
    """Its message is the limit's name."""

def without_weights(file: File, large_bytes: int, nodes: int, depth: int, rank: int) -> bytes:
    """The serialized model, with large tensors as external data that point back into `file`.

    The last three are limits. Raises ValueError if the file is no protobuf message.
    """

class ReadAhead:
    """A thread that brings (file, offset, length) ranges into the page cache, in order."""

    def __init__(self, ranges: tuple[tuple[File, int, int], ...], window_bytes: int) -> None: ...
    def stop(self) -> None: ...

class BlockMatrix:
    """A weight as MatMulNBits stores it. Each part is a file and an offset."""

    def __init__(
        self,
        values: tuple[File, int],
        scales: tuple[File, int],
        zeros: tuple[File, int] | None,
        depth: int,
        columns: int,
        bits: int,
        block: int,
        scale_type: int,
        float_zeros: bool,
    ) -> None: ...

class RowBlocks:
    """A weight behind a DequantizeLinear whose blocks run down its rows."""

    def __init__(
        self,
        values: tuple[File, int],
        scales: tuple[File, int],
        zeros: tuple[File, int] | None,
        rows: int,
        stride: int,
        first: int,
        columns: int,
        block: int,
        bits: int,
        is_signed: bool,
    ) -> None: ...

class _Holding:
    @property
    def held_bytes(self) -> int: ...
    @property
    def slab_bytes(self) -> int:
        """What it takes from the pool unless it is held, beside `thread_bytes` for each thread."""

    @property
    def thread_bytes(self) -> int: ...
    def hold(self, buffer: NDArray[np.float32], pool: ThreadPool) -> None:
        """Keep the whole weight in `buffer`, rather than reading it at each use."""
    def multiply_chosen(
        self,
        rows: NDArray[np.float32],
        out: NDArray[np.float32],
        columns: NDArray[np.int64],
        bias: NDArray[np.float32] | None,
        pool: ThreadPool,
    ) -> None:
        """Compute these columns of the product, with the bits that it has as a whole."""

class IntegerMatMul(_Holding):
    """A weight that stays integer in memory. Its rows are quantized, unless `float_rows` is set."""

    @overload
    def __init__(
        self, blocks: BlockMatrix, kernels: str | None = None, float_rows: bool = False
    ) -> None: ...
    @overload
    def __init__(
        self,
        file: File,
        offset: int,
        rows: int,
        columns: int,
        element_type: int,
        scales: NDArray[np.float32] | None,
        zeros: NDArray[np.float32] | None,
        stride: int,
        kernels: str | None = None,
        float_rows: bool = False,
        transposed: bool = False,
    ) -> None: ...

PAGE_TOKENS: int

class Pass:
    """The tokens of one run, and their sequences' pages, as native/tokens/cache.h describes them.

    A cache is a matrix with a row for each page, and a table with the pages of each slot.
    """

    def __init__(
        self,
        own: tuple[NDArray[np.float32], NDArray[np.int32]],
        source: tuple[NDArray[np.float32], NDArray[np.int32]] | None,
        slots: NDArray[np.int64],
        positions: NDArray[np.int64],
        selected: NDArray[np.int64],
        source_lengths: NDArray[np.int64],
        biases: Sequence[NDArray[np.float32]],
    ) -> None: ...

class TokenProgram:
    """native/tokens/program.h describes the instructions and the arena."""

    def __init__(
        self,
        instructions: Sequence[Any],
        linears: Sequence[MatMul | IntegerMatMul],
        floats: Sequence[int],
        kernels: str | None = None,
    ) -> None: ...
    def run(
        self,
        arena: NDArray[np.float32],
        starts: Sequence[NDArray[np.int64]],
        gathers: Sequence[NDArray[np.int64]],
        masks: Sequence[Sequence[NDArray[np.float32]]],
        pool: ThreadPool,
        timed: bool = False,
        cached: Pass | None = None,
    ) -> list[float]:
        """Each mask comes in batches of [sequences, heads or 1, queries or 1, keys].

        If `timed`, returns the seconds for each kind of instruction.
        """

class MatMul(_Holding):
    """A weight matrix in a file, whose values are (stored - zeros) * scales."""

    @overload
    def __init__(self, blocks: BlockMatrix | RowBlocks, kernels: str | None = None) -> None: ...
    @overload
    def __init__(
        self,
        file: File,
        offset: int,
        rows: int,
        columns: int,
        element_type: int,
        transposed: bool = False,
        scales: NDArray[np.float32] | None = None,
        zeros: NDArray[np.float32] | None = None,
        scale_axis: int = 0,
        kernels: str | None = None,
        stride: int = 0,
    ) -> None: ...
    def release(self) -> None: ...
    def multiply(
        self,
        inputs: Sequence[NDArray[np.float32]],
        outputs: Sequence[NDArray[np.float32]],
        bias: NDArray[np.float32] | None,
        pool: ThreadPool,
        activation: str = "",
        accumulate: bool = False,
    ) -> None:
        """Set each output to its input @ weight + bias, then 'Relu' or 'Gelu', in one pass."""

def gather(
    file: File, offset: int, table_rows: int, indices: NDArray[np.int64], out: NDArray[np.uint8]
) -> None:
    """Read a table's rows, each as wide as a row of `out`. A bad index is an IndexError."""

def transpose(matrices: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    """From [count, rows, columns] to [count, columns, rows]."""

def unfold(
    images: NDArray[np.float32],
    out: NDArray[np.float32],
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
    pool: ThreadPool | None = None,
) -> None:
    """From [images, height, width, channels] to [images, y, x, a patch ordered as a weight]."""

def attend(
    query: NDArray[np.float32],
    key: NDArray[np.float32],
    value: NDArray[np.float32],
    out: NDArray[np.float32],
    scale: float,
    add: NDArray[np.float32] | None,
    keep: NDArray[np.bool_] | None,
    zero_for: str,
    pool: ThreadPool,
    kernels: str | None = None,
) -> None:
    """out = softmax(where(keep, scale * query @ key, 0) + add) @ value, with equal leading axes.

    In place of NaN, `zero_for` gives zeros if a query sees no key ('masked'), or always ('nan').
    """

class Bounds:
    """For each column, the least and the greatest number that pass. `markers` always do."""

    def __init__(
        self,
        least: Sequence[float],
        greatest: Sequence[float],
        takes_nan: Sequence[bool],
        markers: Sequence[float],
    ) -> None: ...
    def first_outside(self, matrix: NDArray[Any]) -> tuple[int, int] | None:
        """The row and the column of a number that does not pass, in the first row that has one."""

class Packer:
    """Casts, checks and transposes columns into batches, which are row-major or column-major."""

    def __init__(
        self,
        width: int,
        kind: str,
        itemsize: int,
        digits: int,
        overflow: float,
        has_infinity: bool,
        fill: bytes,
    ) -> None: ...
    def add(
        self,
        first: int,
        columns: int,
        chunks: Sequence[tuple[NDArray[Any], NDArray[np.uint8] | None, int]],
    ) -> None:
        """Add a source: chunks of (values, Arrow validity bitmap, its first bit), top to bottom."""

    def pack(self, start: int, out: NDArray[Any]) -> list[tuple[str, int, int]]:
        """Fill `out` with the rows from `start` on, and return (fault, row, column) findings.

        A 'null', 'fraction' or 'range' comes first; 'rounded' is reported once per column.
        """

    def pack_matrix(self, values: NDArray[Any], out: NDArray[Any]) -> bool:
        """Fill `out` from a matrix, in place of any added source. False if there is a finding."""

def look_up_dicts(
    cells: list[Any], vocabulary: dict[Any, int]
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64], set[str]] | None:
    """The row, vocabulary place and value of each known entry. Text is 1 under 'key=text'.

    Last come the keys under which a text was not found.
    None unless all cells are plain dicts from text to text, None or numbers.
    """

def measure_texts(cells: list[Any]) -> NDArray[np.int64]:
    """The most UTF-8 bytes in each text or flat dict, 0 for a number or None, and else -1."""

def scale_columns(
    values: NDArray[np.float32],
    offsets: NDArray[np.float32],
    scales: NDArray[np.float32],
    out: NDArray[np.float32],
) -> None:
    """out = (values - offsets) * scales, for matrices with an offset and a scale per column."""

def normalize_rows(scores: NDArray[Any], out: NDArray[np.float64]) -> None:
    """Divide each row of floats by its sum, unless that is 0. Both matrices are column-major."""

def is_tree_table(attribute: str) -> bool:
    """Whether this attribute of a tree ensemble is one that `without_weights` may leave empty."""

_Feature: TypeAlias = tuple[int, int, Sequence[tuple[int, float, float, float]], Sequence[float]]
"""A matrix, a column of it, a fill for NaN, an offset, a scale, and maybe a table for its codes."""

class Features:
    def __init__(self, features: Sequence[_Feature]) -> None: ...
    def weigh(
        self,
        inputs: Sequence[NDArray[Any]],
        weights: NDArray[Any],
        codes: Sequence[NDArray[np.int32]],
        tables: Sequence[NDArray[Any]],
        totals: NDArray[Any],
    ) -> None:
        """totals = (features @ weights).T, plus each table's column for the row's code."""

    def expand(
        self,
        inputs: Sequence[NDArray[Any]],
        places: NDArray[np.int64],
        codes: Sequence[NDArray[np.int32]],
        tables: Sequence[tuple[NDArray[np.int64], NDArray[np.int64], NDArray[Any]]],
        out: NDArray[Any],
    ) -> None:
        """Fill `out` with the features at their places, and each CSR table's row for the code."""

class Columns:
    """Some of a table's columns where they lie, in any numeric type and with any strides.

    A piece has the number of its first column, and its chunks of rows from top to bottom. For each
    of those numbers, `places` has a column of a `DenseProgram`, and `bounds` what it may hold.
    """

    def __init__(
        self,
        pieces: Sequence[tuple[int, Sequence[NDArray[Any]]]],
        places: NDArray[np.int64],
        bounds: Bounds | None = None,
    ) -> None: ...

class DenseProgram:
    """native/ops/dense.h describes the categories, the registers and the instructions."""

    def __init__(
        self,
        columns: int,
        features: Features,
        categories: Sequence[tuple[int, int]],
        registers: Sequence[tuple[int, bool]],
        instructions: Sequence[tuple[int, int, int, int, int, NDArray[np.float64]]],
        kernels: str | None = None,
    ) -> None: ...
    @property
    def scratch_bytes(self) -> int: ...
    def run(
        self,
        sources: Sequence[tuple[Columns, int]],
        rows: int,
        registers: Sequence[int],
        results: Sequence[NDArray[Any]],
    ) -> bool:
        """Read each source from its row on, and fill the results. False if out of bounds."""

class Vocabulary:
    """A word's code is its position. Anything else gets the code after the last."""

    def __init__(self, words: Sequence[bytes]) -> None: ...
    def encode_texts(
        self, offsets: NDArray[Any], data: NDArray[np.uint8], codes: NDArray[np.int32]
    ) -> None: ...
    def encode_integers(self, values: NDArray[np.int64], codes: NDArray[np.int32]) -> None:
        """Each is taken as a word of eight bytes."""

    def encode_objects(
        self, cells: list[Any], codes: NDArray[np.int32], nan_code: int = -1, none_code: int = -1
    ) -> bool:
        """False unless each cell is a plain str that UTF-8 can encode, or a null with a code."""

class Ensemble:
    """A tree ensemble's NodeProto in a file. Raises ValueError if its trees are malformed."""

    trees: int
    features: list[int]
    """Those that are tested, sorted."""
    targets: int
    """One more than the largest that is voted for."""
    votes: int
    one_voted_target: bool
    always_votes_for_second: bool
    has_negative_weight: bool
    weights_are_finite: bool
    sends_missing_to_yes: bool
    """Whether any branch says that NaN passes its test."""
    tests_less_than: bool
    is_regular: bool
    """False if it must be left to ONNX Runtime."""
    has_float_tensor: bool
    has_double_tensor: bool
    has_misread_equalities: bool
    """Whether ONNX Runtime may wrongly merge two equalities in a row."""

    def __init__(self, file: File, offset: int, length: int) -> None: ...
    def sizes(self, value_bytes: int) -> list[list[int]]:
        """Each tree's leaves, its targets, and the most bytes to hold it and to compile it."""

    def scratch_bytes(self, columns: int, targets: int) -> int:
        """The most that one thread takes to score it."""

    def can_compile(self, columns: int) -> bool: ...

class Forest:
    """The trees from `first` up to `stop`. `combine` is 'sum', 'largest' or 'least'.

    `sources` has a row for each of the ensemble's features. It holds the place in `columns`, and
    then NaN or, for a one-hot feature, a code, the value for that code, and that for all others.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        first: int,
        stop: int,
        doubles: bool,
        columns: Features,
        sources: NDArray[np.float64],
        targets: int,
        combine: str,
        kernels: str | None = None,
    ) -> None: ...
    def add_votes(
        self, inputs: Sequence[NDArray[Any]], totals: NDArray[Any], pool: ThreadPool | None
    ) -> None:
        """`totals` is [targets, rows], and starts at -0.0 for a sum and at -inf otherwise."""

class TreeGame:
    """The game whose Shapley values are an ensemble's contributions. native/shap/ has the method.

    `doubles`, `columns` and `sources` are as for `Forest`. `players` has a player for each row of
    `sources`, and `places` has a result column below `width` for each player. `classes` has a class
    for each of the node's targets, or -1 to leave it out. A class's value is the sum of its
    targets' votes, each times its entry of `scales`. This reads every tree once, and keeps none.
    It raises ValueError for trees that share nodes other than in a chain of equalities.
    """

    parts: int
    """The trees come in parts of at most 256 KiB, or of one tree. Ranges count parts."""
    nodes: int
    """The length of an array of covers."""
    has_covers: bool
    """Whether `nodes_hitrates` has a finite number from 0 up for every node, and not only ones."""
    held_bytes: int
    """The most that this object holds."""
    fixed_bytes: int
    """The most that a `TreeShap` or a `CoverCounter` holds beside its parts."""
    scratch_bytes: int
    """The most that one thread takes to run either."""

    def __init__(
        self,
        ensemble: Ensemble,
        doubles: bool,
        columns: Features,
        sources: NDArray[np.float64],
        players: Sequence[int],
        places: Sequence[int],
        width: int,
        classes: Sequence[int],
        scales: Sequence[float],
    ) -> None: ...
    def sizes(self) -> list[list[int]]:
        """Each part's nodes, the most bytes to hold it and to compile it, and its flops a row."""

class CoverCounter:
    """Counts the rows that reach each node of the parts from `first` up to `stop`."""

    def __init__(
        self, game: TreeGame, first: int, stop: int, kernels: str | None = None
    ) -> None: ...
    def add(self, inputs: Sequence[NDArray[Any]], rows: int, covers: NDArray[np.float64]) -> None:
        """`covers` has `game.nodes` entries, and starts at zero."""

class TreeShap:
    """The parts from `first` up to `stop`, with counted `covers`, or with None the file's.

    A child's share is its cover over the sum of both children's, or a half if that sum is zero.
    """

    def __init__(
        self,
        game: TreeGame,
        first: int,
        stop: int,
        covers: NDArray[np.float64] | None,
        kernels: str | None = None,
    ) -> None: ...
    def add(
        self,
        inputs: Sequence[NDArray[Any]],
        classes: int | NDArray[np.int64],
        totals: NDArray[np.float64],
        pool: ThreadPool | None,
    ) -> None:
        """Add the contributions to one class, or to each row's own, which takes 32 bytes a row.

        `totals` is [width + 1, rows] and starts at zero. Its last row gets the trees' mean. Ranges
        that are added in order give the same bits as the whole. A leaf that is not finite counts
        as 0, but a row that reaches it gets NaN throughout, and so do all rows if it has a cover.
        """

class Scoring:
    """`labels` is 'none', 'best' or 'binary'. native/ops/scores.h explains the others."""

    def __init__(
        self,
        labels: str,
        transform: str,
        base: Sequence[float],
        divisor: float,
        no_vote: float,
        weights_are_probabilities: bool,
    ) -> None: ...
    def finish(
        self, totals: NDArray[Any], scores: NDArray[Any], labels: NDArray[np.int64] | None
    ) -> None:
        """From [targets, rows] to [rows, targets], and the position of each row's label."""

MOST_FEW_ROWS: int
"""The most rows that a RowProgram takes."""

class RowStep:
    """A native step of a RowProgram. One that takes categories gets their codes as last inputs."""

    @staticmethod
    def coding(categories: Sequence[tuple[int, int, Vocabulary, NDArray[np.uint8]]]) -> RowStep:
        """Give codes for each category: an input, a column, its values, and the refused codes."""

    @staticmethod
    def voting(forest: Forest, scoring: Scoring, double_scores: bool) -> RowStep:
        """Give the scores, and for a classifier the position of each row's label."""

    @staticmethod
    def weighing(
        numbers: Features, weights: NDArray[Any], tables: Sequence[NDArray[Any]], scoring: Scoring
    ) -> RowStep:
        """Give the same from the totals of `Features.weigh`."""

    @staticmethod
    def expanding(
        numbers: Features,
        places: NDArray[np.int64],
        tables: Sequence[tuple[NDArray[np.int64], NDArray[np.int64], NDArray[Any]]],
        width: int,
        dtype: np.dtype[Any],
    ) -> RowStep:
        """Give the matrix of `Features.expand`."""

    @staticmethod
    def multiplying(
        program: DenseProgram, widths: Sequence[int], results: Sequence[tuple[int, np.dtype[Any]]]
    ) -> RowStep:
        """Give these registers. The program's columns are inputs of these widths, side by side."""

    @staticmethod
    def explaining(
        trees: TreeShap,
        shared: Sequence[Sequence[int]],
        biases: Sequence[float],
        labels: Sequence[int],
        adds_earlier: bool,
    ) -> RowStep:
        """Give each column's contribution and the base, as rows/explaining.h describes it."""

    @staticmethod
    def scaling(offsets: NDArray[np.float32], scales: NDArray[np.float32]) -> RowStep: ...
    @staticmethod
    def taking(labels: NDArray[np.int64]) -> RowStep:
        """Give the label at each row's position."""

class RowReader:
    """Fills slots from dicts with these keys, or without keys from arrays and lists of rows.

    native/bindings/rows/reader.h describes the arguments, and the fields of a cell.
    """

    def __init__(
        self,
        keys: Sequence[Any] | None,
        width: int,
        takes_other_keys: bool,
        array_types: Sequence[np.dtype[Any]],
        integers_below: float,
        float_types: Sequence[type],
        integer_types: Sequence[type],
    ) -> None: ...
    def add_numbers(
        self, slot: int, dtype: np.dtype[Any], cells: Sequence[tuple[Any, ...]]
    ) -> None: ...
    def add_texts(
        self,
        slot: int,
        columns: Sequence[int],
        for_nan: str | None,
        for_none: str | None,
        reserved: frozenset[Any],
        most_characters: int,
        vocabularies: Sequence[Vocabulary],
    ) -> None: ...

class RowEnding:
    """Makes one array of the outputs of a RowProgram."""

    @staticmethod
    def joining(dtype: np.dtype[Any], as_vector: bool) -> RowEnding:
        """Put them side by side. With `as_vector`, a single column loses its second axis."""

    @staticmethod
    def classifying(
        gives: str,
        label: int | None,
        scores: int | None,
        codes: dict[Any, int],
        order: Sequence[int],
        are_probabilities: bool,
        checks_sums: bool,
        checks_label: bool,
    ) -> RowEnding:
        """Give the 'codes', the 'scores', the 'second' score, or that 'signed' by the label."""

_RowType: TypeAlias = tuple[np.dtype[Any], Sequence[int]]

class RowProgram:
    """From a few rows to a result. Any number of threads may run it at once.

    A slot has a dtype and the shape of one row, unless a function fills it. A step has its input
    slots and its output slots. A function takes a list of values, and returns one.
    """

    def __init__(
        self,
        slots: Sequence[_RowType | None],
        by_name: RowReader | None,
        by_position: RowReader | None,
        steps: Sequence[tuple[Any, Sequence[int], Sequence[int]]],
        results: Sequence[tuple[int, _RowType]],
        markers: frozenset[str],
        most_rows: int,
    ) -> None: ...
    def run(self, table: Any, ending: RowEnding | None) -> Any:
        """Give the ending's array, or a list with a new matrix for each result. None declines."""
