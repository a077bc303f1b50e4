"""Products of matrices."""

import math
import string

import numpy as np

from kpuc.toolchain.importer.algebra import add, as_layer, matrix_product, scale, shaped, transpose
from kpuc.toolchain.importer.limits import check_shape
from kpuc.toolchain.importer.node import OTHER_OPERATORS, OnnxNode, wrap_axis
from kpuc.toolchain.importer.operators.reduction import reduce
from kpuc.toolchain.importer.problems import Unsupported
from kpuc.toolchain.importer.registry import imports
from kpuc.toolchain.ir.layer import Layer, require_shape
from kpuc.toolchain.ir.layers import Constant
from kpuc.toolchain.ir.moves import reshape


@imports("Gemm")
def gemm(node: OnnxNode) -> Layer:
    node.ignore("broadcast")  # Before opset 7 it allowed what is now always allowed.
    a, b = (swapped(node.input(i), node.attribute(name, 0)) for i, name in enumerate(("transA", "transB")))
    alpha, beta = node.attribute("alpha", 1.0), node.attribute("beta", 1.0)
    y = matrix_product(a, scale(b, alpha)) if isinstance(b, Constant) else scale(matrix_product(a, b), alpha)
    node.ignore(2)  # Where beta is zero.
    return add(y, scale(node.input(2), beta)) if node.has_input(2) and beta else y


def swapped(x: Layer, wanted: int) -> Layer:
    axes = range(len(x.shape))
    return transpose(x, [*axes[:-2], *axes[-2:][::-1]]) if wanted else x


@imports("MatMul")
def matmul(node: OnnxNode) -> Layer:
    return matrix_product(*node.inputs())


@imports("CumSum")
def running_sum(node: OnnxNode) -> Layer:
    x = node.input(0)
    axis = wrap_axis(int(node.constant(1).item()), len(x.shape))
    check_shape((x.shape[axis],) * 2, "its matrix")
    counted = np.tri(x.shape[axis], k=-node.attribute("exclusive", 0), dtype=np.float32)
    order = list(range(len(x.shape)))
    order[axis], order[-1] = order[-1], order[axis]
    sums = matrix_product(
        transpose(x, order), as_layer(counted if node.attribute("reverse", 0) else counted.T)
    )
    return transpose(sums, order)


@imports("Einsum", note="No index twice in one operand")
def einsum(node: OnnxNode) -> Layer:
    operands = node.inputs()
    terms, result = _einsum_indices(node.needed("equation"), [len(x.shape) for x in operands])
    y, indices = operands[0], terms[0]
    for position in range(1, len(operands)):
        kept = result + "".join(terms[position + 1 :])
        y, indices = _contract(y, indices, operands[position], terms[position], kept)
    return _arranged(y, indices, result)


def _einsum_indices(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """One character for each axis of each operand and of the result. Digits stand for the ellipsis."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms, broadcast = [], ""
    for term, rank in zip(left.split(","), ranks, strict=True):
        hidden = string.digits[: max(0, rank - len(term.replace("...", "")))][::-1] if "..." in term else ""
        broadcast = max(broadcast, hidden, key=len)
        terms.append(term.replace("...", hidden))
        require_shape(len(terms[-1]) == rank, f"'{term}' does not suit an operand of rank {rank}")
        if len(set(terms[-1])) < rank:
            raise Unsupported(f"'{term}' takes a diagonal, which is not supported", OTHER_OPERATORS)
    once = "".join(sorted(index for index in left if index.isalpha() and left.count(index) == 1))
    return terms, right.replace("...", broadcast) if arrow else broadcast + once


def _contract(a: Layer, of_a: str, b: Layer, of_b: str, kept: str) -> tuple[Layer, str]:
    batch = "".join(index for index in of_a if index in of_b and index in kept)
    inner = "".join(index for index in of_a if index in of_b and index not in kept)
    rows = "".join(index for index in of_a if index not in of_b and index in kept)
    columns = "".join(index for index in of_b if index not in of_a and index in kept)
    a, b = _arranged(a, of_a, batch + rows + inner), _arranged(b, of_b, batch + inner + columns)
    row_dims, column_dims = a.shape[len(batch) : len(batch + rows)], b.shape[len(batch + inner) :]
    depth = math.prod(a.shape[len(batch + rows) :])
    y = matrix_product(
        shaped(a, (*a.shape[: len(batch)], math.prod(row_dims), depth)),
        shaped(b, (*b.shape[: len(batch)], depth, math.prod(column_dims))),
    )
    return reshape(y, y.shape[:-2] + row_dims + column_dims), batch + rows + columns


def _arranged(x: Layer, indices: str, wanted: str) -> Layer:
    """Sums over the indices that are not wanted, and puts the others in order."""
    x = reduce(x, "sum", [axis for axis, index in enumerate(indices) if index not in wanted])
    left = [index for index in indices if index in wanted]
    x = shaped(x, tuple(x.shape[indices.index(index)] for index in left))
    return transpose(x, [left.index(index) for index in wanted])
