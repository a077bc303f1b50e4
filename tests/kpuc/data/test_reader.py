import numpy as np
import pytest
from PIL import ExifTags, Image

from kpuc.data.normalisation import read_preprocessing
from kpuc.data.reader import Reader
from kpuc.data.samples import Samples
from kpuc.toolchain.errors import DataError, OptionError
from kpuc.toolchain.inputs import InputSpec, Preprocessing

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
PLANES = PIXELS.transpose(2, 0, 1)[None]
GREY = PIXELS[..., 0]
VECTOR = InputSpec(name="v", shape=(1, 5), layout="plain", coded=False)


def spec(shape=(1, 3, 6, 8), layout="nchw", coded=True, **steps):
    return InputSpec(name="x", shape=shape, layout=layout, coded=coded, preprocessing=Preprocessing(**steps))


def device(source, one=None, **options):
    one = one or spec()
    return [sample.values[0].device_array(one) for sample in Reader((one,), **options).read(source)]


def test_pictures_of_every_kind_give_the_same_pixels(tmp_path):
    picture = Image.fromarray(PIXELS)
    (tmp_path / "b été").mkdir()
    picture.save(tmp_path / "a.PNG")
    picture.save(tmp_path / "b été/1.bmp")
    picture.save(tmp_path / "b été/2.webp", lossless=True)
    picture.convert("RGBA").save(tmp_path / "c.png")
    picture.save(tmp_path / "d.jpg", "PNG")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "e.png", exif=exif)
    for stray in ("._a.PNG", "notes.txt", "Thumbs.db"):
        (tmp_path / stray).write_bytes(b"\0\1")
    warnings = []
    np.testing.assert_array_equal(device(tmp_path, warn=warnings.append), [PLANES] * 6)
    assert not warnings


def test_sixteen_bit_grey_keeps_its_high_byte(tmp_path):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    np.testing.assert_array_equal(device(tmp_path, spec((1, 1, 6, 8))), [PLANES[:, :1]])


def test_a_corrupt_picture_is_named_and_skipped(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "good.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "good.png").read_bytes()[:90])
    warnings = []
    assert len(device(tmp_path, warn=warnings.append)) == 1
    assert len(warnings) == 1 and "cut.png" in warnings[0]
    (tmp_path / "good.png").unlink()
    with pytest.raises(DataError, match=r"cut\.png"):
        device(tmp_path)


def test_empty_and_missing_data_is_refused(tmp_path):
    for source, words in ((tmp_path, "empty"), (tmp_path / "none", "does not exist"), ([], "no samples")):
        with pytest.raises(DataError, match=words):
            device(source)


def test_a_large_folder_is_thinned_evenly(tmp_path):
    for index in range(6):
        (tmp_path / f"{index}.bin").write_bytes(bytes([index]) * PLANES.size)
    with pytest.warns(UserWarning, match="using 3"):
        assert [x.max() for x in device(tmp_path, most_files=3)] == [0, 2, 4]


def test_crop_keeps_the_middle_and_letterbox_adds_borders():
    wide = Image.fromarray(np.repeat(np.uint8([[0, 0, 200, 200, 200, 200, 0, 0]]), 4, axis=0))
    (cropped,) = device(wide, spec((1, 1, 4, 4), resize="crop"))
    (boxed,) = device(wide, spec((1, 1, 8, 8), resize="letterbox"))
    assert (cropped == 200).all()
    assert boxed[0, 0, :, 3].tolist() == [114, 114, 200, 200, 200, 200, 114, 114]


@pytest.mark.parametrize("coded", [True, False])
def test_picture_bytes_and_tensor_agree_for_an_nhwc_bgr_model(coded):
    one = spec((1, 6, 8, 3), "nhwc", coded, mean=(10, 20, 30), std=(2, 3, 4), bgr=True)
    tensor = ((PIXELS[..., ::-1] - np.array([10, 20, 30])) / [2, 3, 4]).astype(np.float32)[None]
    for source in (Image.fromarray(PIXELS), PLANES, tensor):
        np.testing.assert_allclose(device(source, one), [PLANES if coded else tensor], atol=1e-4)


def test_the_element_count_says_how_many_samples_there_are():
    assert len(device(np.zeros(PLANES.size * 3, np.uint8))) == 3
    with pytest.raises(DataError, match="1x3x6x8"):
        device(np.zeros(7))


def warnings_for(source, one=None):
    warnings = []
    device(source, one, warn=warnings.append)
    return warnings


def test_interleaved_pixels_get_a_warning():
    assert "planar" in warnings_for(PIXELS)[0]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    ("given", "taken"),
    [
        ((1, 3, 64, 64), (1, 3, 32, 32)),
        ((2, 3, 16, 32), (1, 3, 32, 32)),
        ((1, 3, 32, 32), (1, 1, 32, 32)),
        ((6, 32, 32), (1, 3, 32, 32)),
        ((5, 10, 49), (1, 1, 49, 10)),
    ],
)
def test_an_array_of_another_shape_gets_a_warning_with_both(given, taken, dtype):
    (warning,) = warnings_for(np.zeros(given, dtype), spec(taken))
    assert all("x".join(map(str, shape)) in warning for shape in (given, taken))


@pytest.mark.parametrize("given", [(144,), (1, 288), (2, 144), (3, 48), (4, 3, 6, 8), (4, 1, 3, 6, 8)])
def test_joined_axes_and_an_axis_of_samples_get_no_warning(given):
    assert not warnings_for(np.zeros(given, np.float32))


@pytest.mark.parametrize("coded", [True, False])
@pytest.mark.parametrize("pixels", [PLANES.astype(np.float32), PLANES.astype(np.int64), PLANES * 0.99])
def test_pixels_that_are_not_uint8_get_one_warning(pixels, coded):
    (warning,) = warnings_for([pixels] * 3, spec(coded=coded))
    assert "0 to 255" in warning and "uint8" in warning
    assert not warnings_for(pixels, spec(coded=coded, std=(1,)))


def test_values_that_saturate_or_vanish_get_a_warning():
    assert "takes 0 to 1" in warnings_for(PLANES / 127.5 - 1)[0]
    assert "Multiply it by 255" in warnings_for(PLANES / 255, spec(std=(1,)))[0]
    assert not warnings_for(PLANES / 250)


def test_saturation_is_judged_by_the_files_own_grid():
    one = spec((1, 1, 6, 8))
    (sample,) = Reader((one,), pytest.fail).read(np.linspace(-40, 40, 48))
    assert sample.values[0].device_array(one, (np.array(80 / 255), np.array(127.5))).max() == 255


@pytest.mark.parametrize("one", [spec(), VECTOR])
@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e300])
def test_infinity_gets_a_warning(value, one):
    tensor = np.zeros(one.shape)
    tensor.flat[0] = value
    (warning,) = warnings_for(tensor, one)
    assert "infinity" in warning


@pytest.mark.parametrize(
    ("name", "values", "white"),
    [
        ("a.tif", GREY / np.float32(255), None),
        ("a.tif", GREY.astype(np.float32), "255"),
        ("a.tif", GREY.astype(np.int32), "255"),
        ("a.tif", GREY.astype(np.int32) * 257, "65,535"),
        ("a.tif", GREY.astype(np.uint16) * 257, None),
        ("a.pgm", GREY.astype(np.uint16) * 257, None),
    ],
)
def test_deep_pictures_are_read_on_their_scale(tmp_path, name, values, white):
    Image.fromarray(values).save(tmp_path / name)
    warnings = []
    np.testing.assert_array_equal(device(tmp_path, spec((1, 1, 6, 8)), warn=warnings.append), [[[GREY]]])
    assert f"{white} as white" in warnings[0] if white else not warnings


@pytest.mark.parametrize(
    "values",
    [
        GREY.astype(np.int32) << 23,
        GREY / np.float32(128) - 1,
        GREY / np.float32(50),
        GREY * np.float32("nan"),
    ],
)
def test_deep_pictures_on_no_scale_are_refused(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "a.tif")
    with pytest.raises(DataError, match=r"a\.tif has 32-bit values"):
        device(tmp_path / "a.tif")


def test_sixteen_bits_that_come_out_black_get_a_warning():
    assert "65,535 as white" in warnings_for(Image.fromarray(GREY.astype(np.uint16)))[0]


def test_several_inputs_by_name_number_or_position(tmp_path):
    vector = np.arange(5.0)
    np.savez(tmp_path / "a.npz", v=vector, x=PLANES)
    np.savez(tmp_path / "b.npz", input_0=PLANES, input_1=vector)
    files = [tmp_path / "a.npz", tmp_path / "b.npz"]
    for source, count in (
        (tmp_path, 2),
        (files, 2),
        ([PLANES, vector], 1),
        (iter([(PLANES, vector)] * 3), 3),
    ):
        samples = Samples.load(source, (spec(), VECTOR))
        maps, vectors = samples.batch([count - 1])
        assert (len(samples), samples.is_pixels) == (count, (True, False))
        np.testing.assert_allclose(maps[0], PLANES / 255, atol=1e-6)
        np.testing.assert_array_equal(vectors[0, 0], vector)
    with pytest.raises(DataError, match="nothing for input 'v'"):
        Samples.load({"x": PLANES}, (spec(), VECTOR))


def test_calibration_refuses_nan_and_pickles(tmp_path):
    with pytest.raises(DataError, match="NaN"), pytest.warns(UserWarning, match="NaN"):
        Samples.load(np.full(5, np.nan), (VECTOR,))
    np.save(tmp_path / "objects.npy", np.array([{}] * 5))
    with pytest.raises(DataError, match="NumPy file of numbers"):
        Samples.load(tmp_path / "objects.npy", (VECTOR,))


@pytest.mark.parametrize(
    ("mean", "std", "expected"),
    [
        (None, None, ((0,), (255,))),
        (0, 1, ((0,), (1,))),
        ("0.2, 0.4,1", "0.2", ((51, 102, 255), (51,))),
        (0.5, None, ((0.5,), (255,))),
        (127, 0.5, ((127,), (0.5,))),
    ],
)
def test_mean_and_std_are_read_on_the_scale_they_were_written_on(mean, std, expected):
    steps, _ = read_preprocessing(mean, std, bgr=False, resize="stretch")
    assert (steps.mean, steps.std) == expected


@pytest.mark.parametrize("std", [0, "a", "", "nan"])
def test_a_senseless_std_is_refused(std):
    with pytest.raises(OptionError, match="--std"):
        read_preprocessing(0, std, bgr=False, resize="stretch")
