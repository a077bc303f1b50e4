"""Why an operator that has no entry is refused."""

import onnx

from kpuc.toolchain.importer.node import OTHER_OPERATORS
from kpuc.toolchain.importer.problems import GIVE_FLOAT_MODEL, Unsupported
from kpuc.toolchain.importer.structure import ONNX_DOMAINS, TFLITE_DOMAIN, operator_name

_DO_IN_FIRMWARE = "Export the model without this step, and do it in your firmware."
_WITHOUT_NOISE = "Export the model in eval mode, or make the noise an input."
_SIZE_VARIES = "the size of its result depends on the data, and a kmodel has fixed sizes"
_NO_SEARCH = "the K210's runtimes have no layer that searches or sorts"
_NO_LOOPS = "a kmodel is a fixed list of layers, with no branches or loops"
_NO_RANDOM = "the K210's runtimes have no random numbers"
RANDOM = (
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
)


def _in_tflite(*names: str) -> tuple[str, ...]:
    return tuple(f"{TFLITE_DOMAIN}.{name}" for name in names)


NEVER_RUN: tuple[tuple[tuple[str, ...], str, str], ...] = (
    (
        ("Compress", "NonMaxSuppression", "NonZero", "Unique"),
        _SIZE_VARIES,
        _DO_IN_FIRMWARE,
    ),
    (
        ("ArgMax", "ArgMin", "Hardmax", "TopK"),
        _NO_SEARCH,
        _DO_IN_FIRMWARE,
    ),
    (
        ("If", "Loop", "Scan"),
        _NO_LOOPS,
        "Export the model by tracing, with fixed input sizes.",
    ),
    (
        RANDOM,
        _NO_RANDOM,
        _WITHOUT_NOISE,
    ),
    (
        ("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger"),
        "it belongs to dynamic quantization, which chooses ranges at run time",
        GIVE_FLOAT_MODEL,
    ),
    (
        _in_tflite("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "UNIQUE", "WHERE"),
        _SIZE_VARIES,
        _DO_IN_FIRMWARE,
    ),
    (
        _in_tflite("ARG_MAX", "ARG_MIN", "TOPK_V2", "TFLite_Detection_PostProcess"),
        _NO_SEARCH,
        _DO_IN_FIRMWARE,
    ),
    (
        _in_tflite("IF", "WHILE"),
        _NO_LOOPS,
        "Convert the model with a fixed batch size, and give Keras's recurrent layers unroll=True.",
    ),
    (_in_tflite("MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"), _NO_RANDOM, _WITHOUT_NOISE),
    (
        _in_tflite("LSTM", "READ_VARIABLE", "RNN", "SVDF", "VAR_HANDLE"),
        "it keeps a state from one run to the next, and a kmodel keeps none",
        "Convert the model with its state as an input and an output.",
    ),
)
"""Operators that users meet and the chip cannot run, with the cause and the remedy."""


def unsupported(proto: onnx.NodeProto) -> Unsupported:
    for names, cause, remedy in NEVER_RUN:
        if operator_name(proto) in names:
            return Unsupported(cause, remedy)
    if proto.domain == "ai.onnx.ml":
        return Unsupported(
            "it is one of ONNX's operators for classical machine learning, and kpuc compiles neural networks",
            "Do this step in your firmware, or train a neural network in its place.",
        )
    if proto.domain not in (*ONNX_DOMAINS, TFLITE_DOMAIN):
        return Unsupported(
            "this operator is not part of standard ONNX",
            "Give the model as it was before any runtime optimised it, or export it with standard operators.",
        )
    return Unsupported("this operator is not supported", OTHER_OPERATORS)
