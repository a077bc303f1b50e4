"""Random small ONNX networks: odd sizes, branches, and widths around the KPU's layout boundaries."""

import numpy as np

from tests.support.onnx_nets import Net

WIDTHS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 18, 31, 32, 33, 34, 63, 64, 65, 66, 128, 129)
HEIGHTS = (1, 2, 3, 4, 5, 6, 7, 8, 11, 12, 15, 16, 22)
QVGA = (240, 320)
_MOST_ELEMENTS = 700_000


def random_network(seed, length=5, size=None):
    grower = _Grower(seed)
    size = size or (grower.choose(*HEIGHTS), grower.choose(*WIDTHS))
    x = grower.input(1, grower.choose(1, 3, 5), *size)
    for _ in range(length):
        x = grower.choose(*grower.steps)(x)
        grower.maps.append(x)
    outputs = [grower.choose(grower.head_map, grower.head_map, grower.head_pooled, grower.head_flat)(x)]
    return grower.model(*outputs, *grower.choose([], [], [grower.choose(*grower.maps)]))


class _Grower(Net):
    def __init__(self, seed):
        super().__init__(seed=seed)
        self.maps = []
        self.steps = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("step_")]
        self.steps += [self.step_conv] * 3

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def activated(self, x):
        return self.choose(self.Relu, self.Relu, self.LeakyRelu, self.Tanh, self.Identity)(x)

    def window(self, x, kernel, dilation=1):
        """Pads of the kinds that exporters write, where the window fits."""
        spans = [(length - 1) * dilation + 1 for length in kernel]
        same = [(span - 1) // 2 for span in spans] + [span // 2 for span in spans]
        late = [max(pad - 1, 0) for pad in same[:2]] + same[2:]
        fits = all(span <= length for span, length in zip(spans, self.shape(x)[2:], strict=True))
        return self.choose(same, same, late, [0] * 4) if fits else same

    def step_conv(self, x):
        channels = self.shape(x)[1]
        large = self.choose((5, 5), (5, 5), (1, 7), (4, 3), (7, 7), (9, 9), (11, 1))
        kernel = self.choose((1, 1), (1, 1), (3, 3), (3, 3), (3, 3), (2, 2), large, large)
        dilation = self.choose(1, 1, 1, 1, 2, 3, 5) if kernel == (3, 3) else 1
        group = self.choose(1, 1, 1, channels, channels, 2 if channels % 2 == 0 else 1)
        outputs = group * self.choose(*((1, 1, 2) if group > 2 else (2, 3, 5, 8, 16)))
        stride, pads = self.choose(1, 1, 1, 2, 2, 2, 3, 4), self.window(x, kernel, dilation)
        return self.activated(self.conv(x, outputs, kernel, stride, pads, group, dilation))

    def step_pool(self, x):
        kernel = [self.choose(2, 2, 2, 3, 3, 3, 4, 5, 7, 13)] * 2
        operator = self.choose(self.MaxPool, self.MaxPool, self.AveragePool)
        strides = self.choose([1, 1], [2, 2], [2, 2], kernel, [1, 2], [2, 1])
        return operator(x, kernel_shape=kernel, strides=strides, pads=self.window(x, kernel))

    def step_residual(self, x):
        branch = self.conv(x, self.shape(x)[1], self.choose(1, 3))
        return self.activated(self.choose(self.Add, self.Add, self.Sub, self.Max, self.Min)(branch, x))

    def step_gate(self, x):
        x = self.activated(self.conv(x, self.choose(3, 8, 20), 1))
        channels = self.shape(x)[1]
        squeezed = self.choose(self.GlobalAveragePool, self.GlobalAveragePool, self.GlobalMaxPool)(x)
        gate = self.choose(self.conv(squeezed, channels, 1), self.conv(x, 1), self.conv(x, channels, 1))
        return self.choose(self.Mul, self.Mul, self.Add)(x, self.Sigmoid(gate))

    def step_softmax(self, x):
        return self.Softmax(self.conv(x, self.choose(2, 3, 8), 1), axis=1)

    def step_relayout(self, x):
        """The same elements as another map, or with two axes exchanged."""
        _, channels, height, width = self.shape(x)
        if self.choose(True, False, False):
            return self.Transpose(x, perm=[0, 1, 3, 2])
        shapes = [(1, channels * height, width), (channels, 1, height * width), (channels, width, height)]
        shapes += [(channels * width, height, 1), (channels, height * width, 1)]
        return self.conv(self.Reshape(x, [1, *self.choose(*shapes)]), 3, 1)

    def step_concat(self, x):
        earlier = [other for other in self.maps if self.shape(other)[2:] == self.shape(x)[2:]]
        branch = self.activated(self.conv(x, self.choose(1, 3, 4), self.choose(1, 3)))
        return self.Concat(*self.rng.permutation([x, branch, *earlier[:1]]).tolist(), axis=1)

    def step_strided_branches(self, x):
        pooled = self.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        return self.Concat(pooled, self.conv(x, 3, stride=2), self.conv(x, 2, 1, stride=2), axis=1)

    def step_shuffle(self, x):
        channels = self.shape(x)[1]
        return self.Gather(x, self.rng.permutation(channels)[: max(channels - self.choose(0, 2), 1)], axis=1)

    def step_crop(self, x):
        starts = [self.choose(0, 1) if length > 2 else 0 for length in self.shape(x)[2:]]
        return self.Slice(x, starts, [999, self.choose(999, 9)], [2, 3], [self.choose(1, 2)] * 2)

    def step_pad(self, x):
        top, left, bottom, right = self.rng.integers(3, size=4).tolist()
        return self.Pad(x, [0, 0, top, left, 0, self.choose(0, 0, 3), bottom, right])

    def step_upsample(self, x):
        if self.shape(x)[3] > 160 or 32 * np.prod(self.shape(x)[2:]) > _MOST_ELEMENTS:
            return self.batch_norm(x)
        x = self.activated(self.conv(x, self.choose(4, 8), 1))
        scales = np.array([1, 1, *[self.choose(2, 2, 2, 3, 4)] * 2], np.float32)
        corners = self.choose("half_pixel", "align_corners")
        kernel = self.choose(2, 4)
        weights = self.random(self.shape(x)[1], 3, kernel, kernel, scale=0.3)
        return self.choose(
            lambda: self.Resize(x, None, scales, mode="nearest"),
            lambda: self.Resize(x, None, scales, mode="linear", coordinate_transformation_mode=corners),
            lambda: self.ConvTranspose(x, weights, strides=[2, 2], pads=[kernel // 2 - 1] * 4),
            lambda: self.DepthToSpace(x, blocksize=2, mode=self.choose("DCR", "CRD")),
        )()

    def head_map(self, x):
        return self.conv(x, 4, self.choose(1, 3))

    def head_pooled(self, x):
        return self.dense(self.Flatten(self.GlobalAveragePool(x)), 12)

    def head_flat(self, x):
        if np.prod(self.shape(x)) > 20_000:
            return self.head_pooled(x)
        return self.dense(self.Flatten(x), 12)
