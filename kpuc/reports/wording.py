"""What a layer does, in a few words, and why it is on the CPU where no sidecar says."""

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.model import KpuConv, Layer
from kpuc.toolchain.chip import PoolType

_POOLS = {
    PoolType.NONE: "",
    PoolType.MAX_2: ", max 2×2",
    PoolType.MEAN_2: ", mean 2×2",
    PoolType.MAX_4: ", max 4×4",
    PoolType.MEAN_4: ", mean 4×4",
    PoolType.PICK_LEFT_2: ", stride 2",
    PoolType.PICK_RIGHT_2: ", stride 2 right",
    PoolType.PICK_LEFT_4: ", stride 4",
    PoolType.MEAN_2_STRIDE_1: ", mean 2×2/1",
    PoolType.MAX_2_STRIDE_1: ", max 2×2/1",
}

_RECOMPILE = "`kpuc build` keeps most of these on the KPU, given the ONNX model."
_ON_THE_BOARD = "Cut it off with --output, and do it in your program for the few values that matter."
_REASONS: tuple[tuple[tuple[type, ...], str, str], ...] = (
    (
        (v3.Dequantize, v3.ChannelwiseDequantize, v4.Dequantize),
        "The KPU gives 8-bit codes, and outputs and float layers need floats.",
        "Fewer or smaller outputs cost less.",
    ),
    (
        (v3.Quantize, v4.Quantize, v3.KpuAddPadding, v3.KpuUpload, v4.KpuUpload),
        "It brings data from main memory to the KPU.",
        "It goes away with the CPU layers before it.",
    ),
    (
        (v3.KpuRemovePadding,),
        "The KPU computes a vector as one cell of a 4×4 map.",
        "",
    ),
    (
        (v3.Add, v3.QuantizedAdd, v4.Binary, v4.QuantizedBinary),
        "The KPU has no arithmetic between two tensors.",
        "`kpuc build` turns sums of maps into KPU layers. Products stay on the CPU.",
    ),
    (
        (v3.Concat, v3.QuantizedConcat, v4.Concat, v4.MemoryCopy, v4.Pad, v4.StridedSlice),
        "It copies, joins, pads or cuts data in main memory.",
        _RECOMPILE,
    ),
    (
        (v3.TensorflowFlatten, v4.Transpose),
        "The KPU cannot reorder axes.",
        "Let the model give its outputs channels first.",
    ),
    (
        (v3.ResizeNearest, v3.QuantizedResizeNearest, v4.ResizeImage, v4.Conv2DTranspose),
        "The KPU cannot enlarge a map.",
        "Enlarge fewer channels, or predict at the coarse size.",
    ),
    (
        (v3.GlobalAveragePool2D, v3.QuantizedMaxPool2D, v3.AveragePool2D, v4.Reduce, v4.ReduceWindow2D),
        "The KPU pools only 2×2 and 4×4 windows, to maps of at least 4×4.",
        "Pool by 2×2 on the KPU first, so that less data crosses.",
    ),
    (
        (v3.Softmax, v3.L2Normalization, v4.Softmax),
        "The KPU cannot divide by a sum.",
        _ON_THE_BOARD,
    ),
    (
        (v3.Logistic, v3.Requantize, v4.Unary, v4.NnilUnaryMethod, v4.TableLookup1D),
        "The KPU applies a function only as the activation of a convolution.",
        _ON_THE_BOARD,
    ),
)


def layer_kind(layer: Layer) -> str:
    if isinstance(layer, KpuConv):
        descriptor = layer.kpu.descriptor
        kind = "depthwise" if descriptor.depthwise else "conv"
        download = ", download" * layer.downloads
        return f"{kind} {descriptor.kernel}×{descriptor.kernel}{_POOLS[descriptor.pool]}{download}"
    if isinstance(layer, v4.Binary | v4.QuantizedBinary | v4.Unary | v4.Reduce | v4.ReduceWindow2D):
        return f"{layer.NAME} {layer.op.name.lower()}"
    return layer.NAME.lower()


def usual_reason(layer: Layer) -> tuple[str, str]:
    """Why a layer of this type runs on the CPU, and what would avoid it."""
    return next(
        ((why, advice) for kinds, why, advice in _REASONS if isinstance(layer, kinds)),
        ("The KPU takes only 1×1 and 3×3 convolutions of maps from 4×4 up.", _RECOMPILE),
    )
