"""LiteRT, as the reference for TFLite files."""

from collections.abc import Mapping, Sequence

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from kpuc.toolchain.ir.arrays import Array


class LiteRt:
    """Is called like onnxruntime's session. It takes the file's own inputs, and gives real values."""

    def __init__(self, data: bytes) -> None:
        # XNNPACK, the default delegate, rounds in ways of its own and differs between processors.
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._interpreter = Interpreter(
            model_content=data, num_threads=1, experimental_op_resolver_type=kernels
        )
        self._interpreter.allocate_tensors()
        self.inputs = self._interpreter.get_input_details()

    def run(self, names: Sequence[str] | None, feed: Mapping[str, Array]) -> list[Array]:
        interpreter = self._interpreter
        interpreter.reset_all_variables()
        for x in self.inputs:
            interpreter.set_tensor(x["index"], np.asarray(feed[x["name"]], x["dtype"]))
        interpreter.invoke()
        results = {}
        for y in interpreter.get_output_details():
            values, (scale, zero) = interpreter.get_tensor(y["index"]), y["quantization"]
            results[y["name"]] = (values.astype(np.float32) - zero) * np.float32(scale) if scale else values
        return [results[name] for name in names or results]
