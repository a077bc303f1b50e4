"""What `spread` says of each kind of layer, against what the simulator does when those elements change."""

from dataclasses import replace

import numpy as np

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.file import V3_TYPES, V4_TYPES, read_kmodel, write_kmodel
from kpuc.emitters.kmodel.ranges import Memory
from kpuc.emitters.kmodel.regions import access
from kpuc.simulator.backend import Probe
from kpuc.simulator.simulate import Simulator
from kpuc.validation.dependence import COPIES_BYTES, spread
from tests.support.golden import UNIT_FOLDERS
from tests.support.kmodels import codes, floats, identity_layer

MOVES = COPIES_BYTES | v4.Pad | v4.Transpose | v4.StridedSlice | v3.TensorflowFlatten | v3.KpuRemovePadding


def results(model, layer, samples):
    """The layer's result for each sample of its first operand, which is fed straight into working memory."""
    source, out = access(layer).reads[0], access(layer).writes[0]
    if isinstance(layer, v3.Body):
        # v3 takes no other input than a convolution's, so a download delivers the bytes.
        rows = -(-source.size_bytes // 256)
        feeder = v3.KpuConv(flags=1, out=model.main_memory_bytes, kpu=identity_layer((rows, 16, 16)))
        copy = v3.QuantizedConcat(out=source.start, parts=((feeder.out, source.size_bytes),))
        model = replace(
            model, layers=(feeder, copy, layer), flags=1, main_memory_bytes=feeder.out + 256 * rows
        )
        samples = np.pad(samples.view(np.uint8), ((0, 0), (0, 256 * rows - source.size_bytes)))
    else:
        place = (codes if source.dtype == np.uint8 else floats)(source.start, source.count)
        model = replace(model, layers=(layer,), inputs=(place,), input_shapes=((1, 1, 1, source.count),))
    simulator = Simulator(write_kmodel(replace(model, bodies=())), threads=1)
    return simulator.probe([Probe(len(model.layers), out)], [samples]).tensors[0]


def marks_and_changes(model, layer, rng):
    reads, (out, *_) = access(layer).reads, access(layer).writes
    marked = rng.random(reads[0].count) < 2 / reads[0].count
    samples = rng.uniform(1, 255, (2, reads[0].count)).astype(reads[0].dtype)
    samples[1] = np.where(marked, (samples[0] + 100.0) % 256, samples[0])
    before, after = (each.tobytes() for each in results(model, layer, samples))
    changed = np.frombuffer(before, f"u{out.dtype.itemsize}") != np.frombuffer(
        after, f"u{out.dtype.itemsize}"
    )
    marks = [marked.reshape(each.shape) if each == reads[0] else np.zeros(each.shape, bool) for each in reads]
    return np.broadcast_to(spread(layer, marks, out.shape), out.shape).ravel(), changed


def test_every_change_is_foreseen_and_moves_are_exact():
    rng, seen = np.random.default_rng(0), set()
    for folder in UNIT_FOLDERS:
        model = read_kmodel((folder / "model.kmodel").read_bytes())
        for layer in model.layers:
            first, *others = access(layer).reads
            apart = all(each == first or not each.overlaps(first) for each in others)
            if first.memory == Memory.MAIN and apart and not isinstance(layer, v3.KpuAddPadding):
                marked, changed = marks_and_changes(model, layer, rng)
                assert (marked == changed if isinstance(layer, MOVES) else marked >= changed).all(), folder
                seen.add(type(layer))
    assert {*V3_TYPES.values(), *V4_TYPES.values()} - seen == {v3.KpuConv, v4.KpuConv2D, v3.KpuAddPadding}
