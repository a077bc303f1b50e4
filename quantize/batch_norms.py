"""Where a model's input lies, going by the running statistics of its first batch norms."""

from collections.abc import Collection, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from kpuc.toolchain.ir.arrays import Array, Floats, Ints, along
from kpuc.toolchain.ir.graph import Graph, evaluate
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import ChannelAffine, Moments

_PROBE_VALUES = 1 << 17
_LEAST_PROBES, _MOST_PROBES = 4, 256
_MOST_VALUES_PER_STEP = 1 << 25
_MOST_STEPS = 20
_NUDGE = 0.02
# These keep an offset or a scale where it is, unless the statistics determine it.
_DAMPING, _SCALE_PRIOR = 1e-3, 0.1


def fit_inputs(graph: Graph, inputs: Collection[Layer]) -> dict[Layer, tuple[Floats, Floats]]:
    """The offset and scale that take standard normal values to those that the imported graph was trained on.

    An input that no batch norm tells of is left out.
    """
    norms = _first_norms(graph, inputs)
    if not norms:
        return {}
    needed = Graph(inputs=(), outputs=tuple(x for x, _ in norms), output_names=())
    fitted = tuple(x for x in graph.inputs if needed.uses[x])
    # BLAS adds in an order that depends on its thread count. A trial may overflow.
    with threadpool_limits(1), np.errstate(all="ignore"):
        fit = _Fit(Graph(inputs=fitted, outputs=needed.outputs, output_names=()), [m for _, m in norms])
        best = fit.best()
    return {x: (offset, scale) for x, (offset, scale) in zip(fitted, fit.split(best), strict=True)}


def _first_norms(graph: Graph, inputs: Collection[Layer]) -> list[tuple[Layer, Moments]]:
    """The tensors that batch norms read, if they come from these inputs alone and through no other norm."""
    reached = set(inputs)
    blocked: set[Layer] = {x for x in graph.inputs if x not in inputs}
    norms = []
    for layer in graph.layers:
        if not blocked.isdisjoint(layer.inputs):
            blocked.add(layer)
        elif not reached.isdisjoint(layer.inputs):
            reached.add(layer)
            if isinstance(layer, ChannelAffine) and layer.running:
                norms.append((layer.x, layer.running))
                blocked.add(layer)
    return norms


class _Fit:
    """A *guess* has a row of offsets and a row of scales, over the elements of all of the graph's inputs."""

    def __init__(self, graph: Graph, moments: Sequence[Moments]) -> None:
        self._graph, self._moments = graph, moments
        values = sum(layer.size for layer in graph.layers)
        count = min(max(_PROBE_VALUES // values, _LEAST_PROBES), _MOST_PROBES)
        self._most_groups = _MOST_VALUES_PER_STEP // (2 * count * values)
        noise = np.random.default_rng(0).standard_normal((count // 2, sum(x.size for x in graph.inputs)))
        # Chance correlations between elements would pass for differences in their scales.
        left, _, right = np.linalg.svd(noise, full_matrices=False)
        noise = left @ right
        self._noise = np.concatenate([noise, -noise]) / np.sqrt(np.mean(noise**2, axis=0))

    def best(self) -> Floats:
        """Fits all elements as one, then each feature or channel, on whichever axis explains more."""
        start = np.concatenate([self._start(x) for x in self._graph.inputs], axis=1)
        if all(x in self._graph.inputs for x in self._graph.outputs):
            return start
        overall = self._refined(start, np.zeros(start.shape[1], int))
        has_two_axes = any(len(x.shape) > 2 for x in self._graph.inputs)
        finer = [self._refined(overall, self._groups(axis)) for axis in ((1, -1) if has_two_axes else (-1,))]
        return min(finer, key=lambda guess: _loss(self._misfit(guess)))

    def split(self, rows: Array) -> list[Array]:
        """Each input's part of the rows, in its own shape."""
        parts = np.split(
            rows.astype(np.float32), np.cumsum([x.size for x in self._graph.inputs])[:-1], axis=1
        )
        return [part.reshape(-1, *x.shape) for part, x in zip(parts, self._graph.inputs, strict=True)]

    def _start(self, x: Layer) -> Floats:
        """A batch norm on the input itself gives the answer."""
        rows: list[Array] = [np.array(0.0), np.array(1.0)]
        if x in self._graph.outputs:
            known = self._moments[self._graph.outputs.index(x)]
            rows = [along(row, 1, len(x.shape)) for row in (known.mean, np.sqrt(known.variance))]
        return np.stack([np.broadcast_to(row, x.shape).ravel() for row in rows])

    def _groups(self, axis: int) -> Ints:
        """Numbers the elements by input and place along the axis. If there are many, neighbours share."""
        parts, first = [], 0
        for x in self._graph.inputs:
            shape = (*(1,) * (2 - len(x.shape)), *x.shape)
            places = along(first + np.arange(shape[axis]), axis % len(shape), len(shape))
            parts.append(np.broadcast_to(places, shape).ravel())
            first += shape[axis]
        return np.asarray(np.concatenate(parts) * min(first, self._most_groups) // first)

    def _misfit(self, guess: Floats) -> Floats:
        """For each channel, its mean's error in deviations, and the logarithm of its deviation's ratio."""
        errors = []
        tensors = evaluate(self._graph, self.split(guess[0] + guess[1] * self._noise))
        for tensor, known in zip(tensors, self._moments, strict=True):
            axes = (0, 1, *range(3, tensor.ndim))
            errors.append((tensor.mean(axes, float) - known.mean) / np.sqrt(known.variance))
            errors.append(np.log(tensor.var(axes, float) / known.variance + 1e-12) / 2)
        return np.concatenate(errors)

    def _refined(self, start: Floats, groups: Ints) -> Floats:
        """Damped Gauss-Newton steps, in which the elements of a group move together."""
        members = np.unique(groups, return_index=True)[1]
        unit = np.eye(2 * len(members))

        def moved(guess: Floats, step: Floats) -> Floats:
            shift, growth = step.reshape(2, -1)[:, groups]
            return np.stack([guess[0] + guess[1] * shift, guess[1] * np.exp(growth.clip(-3, 3))])

        def errors(guess: Floats) -> Floats:
            return np.append(self._misfit(guess), _SCALE_PRIOR * np.log(guess[1] / start[1])[members])

        guess, error = start, errors(start)
        for _ in range(_MOST_STEPS):
            slopes = np.stack([errors(moved(guess, _NUDGE * row)) - error for row in unit]) / _NUDGE
            weighted = slopes / np.hypot(1, error)
            curvature = weighted @ slopes.T
            damping = _DAMPING * np.median(curvature.diagonal()) + 1e-9
            step = np.linalg.solve(curvature + damping * unit, -weighted @ error)
            trials = (moved(guess, step / 2**halvings) for halvings in range(8))
            better = next((trial for trial in trials if _loss(errors(trial)) < 0.999 * _loss(error)), None)
            if better is None:
                break
            guess, error = better, errors(better)
        return guess


def _loss(errors: Floats) -> float:
    """Linear in large errors, so that a channel that cannot be matched does not decide the fit."""
    return float(np.sum(np.hypot(1, errors) - 1))
