"""The one table of operator traits. Other code asks for a trait, and does not parse a name."""

from dataclasses import dataclass, replace
from typing import Any

ONNX, ML, MICROSOFT = "", "ai.onnx.ml", "com.microsoft"
OWN = "onnxtransform"
"""The domain of the nodes that ``shares.py`` describes."""


@dataclass(frozen=True)
class Traits:
    """The defaults describe an ordinary operator, and are what an unlisted one gets."""

    # Results
    random: bool = False
    """Two runs on the same inputs may differ, so the result is never a constant."""
    reads_only_shape: bool = False
    """The result depends on the shape of the input, and not on its values."""
    sized_by: tuple[int, ...] = ()
    """The positions of the inputs whose values decide the shape of the result."""
    fixed_width: bool = False
    """A row of the result has the same width, whatever the shape of the input."""
    keeps_shape: bool = False
    """The result has the shape of the first input."""
    broadcasts: bool = False
    """The result has the shape to which all the inputs broadcast."""
    result_type: str = ""
    """The result's type for the two traits above: "FLOAT", "BOOL", or else the last input's."""

    # Rows
    one_scale_per_batch: bool = False
    """It quantizes with a scale taken from the whole batch, so rows change each other."""
    default_axis: int | None = None
    """It combines elements along its ``axis`` attribute, which has this default."""
    reduces: bool = False
    """It combines elements along the axes in its second input or its ``axes`` attribute."""
    channel_axis: int | None = None
    """The axis that holds the channels of its result."""

    # Cost in ONNX Runtime
    threaded: bool = False
    """It does enough arithmetic to share among threads."""
    loops: bool = False
    """It may run for any length of time."""
    reads_weights_in_place: bool = False
    """Other operators copy a constant input into a layout of their own as the session loads."""
    convolution: bool = False
    scratch: str = ""
    """The formula in ``_execution/steps/segment_cost.py`` that gives its temporary memory."""

    # Quantization
    integer_result: bool = False
    """ONNX Runtime may fuse it with the nodes that scale its result back to floats."""
    keeps_quantization: bool = False
    """ONNX Runtime may move a DequantizeLinear from before it to after it."""

    # Classifiers
    classifies: bool = False
    passes_values_on: bool = False
    """The result holds the values of the first input, in another type or shape."""
    gives: str = ""
    """What it means at the end of a classifier: "proba" or "logits"."""


_ORDINARY = Traits()
_TABLE: dict[tuple[str, str], Traits] = {}


def traits(domain: str, operator: str) -> Traits:
    return _TABLE.get((domain, operator), _ORDINARY)


def _have(names: str, **values: Any) -> None:
    """A name starts with "ml.", "ms." or "own." if it is in the ML domain, ORT's or ours."""
    for name in names.split():
        prefix, _, operator = name.rpartition(".")
        key = {"": ONNX, "ml": ML, "ms": MICROSOFT, "own": OWN}[prefix], operator
        _TABLE[key] = replace(traits(*key), **values)


_CONVOLUTIONS = """Conv ConvInteger ConvTranspose DeformConv QLinearConv ms.FusedConv ms.QLinearConv
    ms.ConvTransposeWithDynamicPads"""
_POOLS = """AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool MaxRoiPool
    ms.QLinearAveragePool ms.QLinearGlobalAveragePool"""
_CHANNELS_LAST_IMAGES = "ms.NhwcConv ms.NhwcFusedConv ms.NhwcMaxPool"
_MATMULS = """MatMul MatMulInteger QLinearMatMul ms.DynamicQuantizeMatMul ms.FusedMatMul
    ms.FusedMatMulActivation ms.MatMulBnb4 ms.MatMulFpQ4 ms.MatMulInteger16 ms.MatMulIntegerToFloat
    ms.MatMulNBits ms.TransposeMatMul"""
_GEMMS = "Gemm ms.FusedGemm ms.GemmFastGelu ms.QGemm"
_RECURRENT = "LSTM GRU RNN ms.AttnLSTM ms.DynamicQuantizeLSTM"
_ATTENTION = """Attention ms.Attention ms.DecoderAttention ms.GroupQueryAttention
    ms.LongformerAttention ms.MultiHeadAttention ms.QAttention ms.SparseAttention"""
_LAYER_NORMS = """LayerNormalization RMSNormalization SimplifiedLayerNormalization
    ms.EmbedLayerNormalization ms.QEmbedLayerNormalization ms.SkipLayerNormalization
    ms.SkipSimplifiedLayerNormalization"""
_TREES = "ml.TreeEnsemble ml.TreeEnsembleClassifier ml.TreeEnsembleRegressor"

_have(
    """RandomNormal RandomNormalLike RandomUniform RandomUniformLike Multinomial Bernoulli Dropout
    ms.BiasDropout ms.BitmaskDropout ms.BitmaskBiasDropout""",
    random=True,
)
_have("Shape Size", reads_only_shape=True)
_have(
    "NonZero Unique ConstantOfShape If StringSplit ms.Tokenizer StringNormalizer ImageDecoder",
    sized_by=(0,),
)
_have("ms.Unique", sized_by=(0,))
_have(
    "Compress Reshape Expand Tile TopK Pad OneHot Split SplitToSequence Squeeze Unsqueeze Upsample",
    sized_by=(1,),
)
_have("Range ms.Range NonMaxSuppression", sized_by=(0, 1, 2))
_have("Loop", sized_by=(0, 1))
_have("Slice", sized_by=(1, 2, 3, 4))
_have("Resize", sized_by=(2, 3))
_have("TfIdfVectorizer own.Contributions", fixed_width=True)
_have("Abs Ceil Erf Exp Floor Gelu Log Neg Not Relu Sigmoid Softmax Sqrt Tanh", keeps_shape=True)
_have("ml.Imputer", keeps_shape=True)
_have("ml.Scaler ml.Normalizer", keeps_shape=True, result_type="FLOAT")
_have("Add Sub Mul Div Where", broadcasts=True)
_have("Equal Less LessOrEqual Greater GreaterOrEqual And Or", broadcasts=True, result_type="BOOL")

_have(
    "DynamicQuantizeLinear ms.DynamicQuantizeMatMul ms.DynamicQuantizeLSTM",
    one_scale_per_batch=True,
)
_have("ArgMax ArgMin", default_axis=0)
_have("Softmax LogSoftmax Hardmax TopK LpNormalization", default_axis=-1)
_have(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare CumSum CumProd""",
    reduces=True,
)
_have(f"{_CONVOLUTIONS} {_POOLS} BatchNormalization InstanceNormalization", channel_axis=1)
_have(f"{_MATMULS} {_LAYER_NORMS} {_CHANNELS_LAST_IMAGES}", channel_axis=-1)

_have(f"{_CONVOLUTIONS} {_MATMULS} {_GEMMS} {_RECURRENT} {_ATTENTION} {_TREES}", threaded=True)
_have("Einsum ms.NhwcConv ms.NhwcFusedConv", threaded=True)
_have("Loop Scan", loops=True)
_have(
    "Gather Add Sub Mul Div Identity Cast DequantizeLinear ms.GatherBlockQuantized",
    reads_weights_in_place=True,
)
_have(f"{_CONVOLUTIONS} ms.NhwcConv ms.NhwcFusedConv", convolution=True)
_have(f"{_CONVOLUTIONS} {_POOLS} {_CHANNELS_LAST_IMAGES}", scratch="image")
_have(_RECURRENT, scratch="recurrent")
_have(_ATTENTION, scratch="attention")
_have("Einsum MatMulInteger", scratch="result")

_have("DynamicQuantizeLinear MatMulInteger ConvInteger", integer_result=True)
_have("Identity Transpose Reshape Squeeze Unsqueeze Slice MaxPool", keeps_quantization=True)

_have("ml.LinearClassifier ml.SVMClassifier ml.TreeEnsembleClassifier", classifies=True)
_have("Identity Cast Reshape Flatten Squeeze Unsqueeze ml.ZipMap", passes_values_on=True)
_have("Softmax Sigmoid ml.Normalizer ml.TreeEnsembleClassifier", gives="proba")
_have("MatMul Gemm Conv LogSoftmax GlobalAveragePool", gives="logits")
