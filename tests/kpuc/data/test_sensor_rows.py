import numpy as np
import pytest

from kpuc.data.reader import Reader
from kpuc.toolchain.errors import DataError
from kpuc.toolchain.inputs import InputSpec

READINGS = [[0.5, -1, 9.812], [0.25, 2, 9.75]]


def read(source, shape=(1, 3), warn=pytest.fail):
    spec = InputSpec(name="x", shape=shape, layout="plain", coded=False)
    return np.array([sample.values[0].array[0] for sample in Reader((spec,), warn).read(source)])


def saved(folder, text):
    (folder / "log.csv").write_text(text, encoding="utf-8")
    return folder / "log.csv"


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-1,9.812\n0.25,2,9.75\n",
        "5e-1 -1 9.812\n.25  2 9.75",
        "Walk\nRate;100\n\nx;y;z\ng;g;g\n0,5;-1;9,812;\n0,25;2;9,75;\n;;;",
        "Time (ms),x,y,z,label\n0,0.5,-1,9.812,walk\n10,0.25,2,9.75,run",
        "0.5,−1,9.812,walk\n0.25,2,9.75,run",
        ",x,y,z\n0,0.5,-1,9.812\n1,0.25,2,9.75",
        "label\tx\ty\tz\n1\t0.5\t-1\t9.812\n0\t0.25\t2\t9.75",
    ],
)
def test_each_row_is_a_sample(tmp_path, text):
    np.testing.assert_allclose(read(saved(tmp_path, text)), READINGS)


def test_a_header_that_counts_is_left_out_with_a_warning(tmp_path):
    warnings = []
    table = saved(tmp_path, "0,1,2\n0.5,-1.0,9.812\n0.25,2.0,9.75")
    np.testing.assert_allclose(read(table, warn=warnings.append), READINGS)
    assert "first row" in warnings[0]
    assert read(saved(tmp_path, "0,1,2\n3,4,5")).tolist() == [[0, 1, 2], [3, 4, 5]]


def test_axes_out_of_order_get_a_warning(tmp_path):
    warnings = []
    assert read(saved(tmp_path, "az,ay,ax\n1,2,3"), warn=warnings.append).tolist() == [[1, 2, 3]]
    assert "'az' before 'ay'" in warnings[0]


def test_rows_over_time_fill_windows_in_the_models_order(tmp_path):
    steps = np.arange(24.0).reshape(2, 4, 3)
    np.savetxt(tmp_path / "log.csv", steps.reshape(8, 3), delimiter=",")
    np.testing.assert_array_equal(read(tmp_path / "log.csv", (1, 4, 3)), steps)
    np.testing.assert_array_equal(read(tmp_path / "log.csv", (1, 3, 4)), steps.swapaxes(1, 2))


def test_a_folders_tables_are_samples_unless_they_stand_beside_others(tmp_path):
    saved(tmp_path, "1,2,3")
    assert read(tmp_path).tolist() == [[1, 2, 3]]
    np.save(tmp_path / "a.npy", np.zeros(3))
    assert read(tmp_path).tolist() == [[0, 0, 0]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1,2,3,0\n4,5,6,1\n7,8,9,1", "3 rows of 4 numbers.*1x3"),
        ("1,2,3\n4,,6", "column 2.*row 2"),
        ("1,n/a,3\n4,5,6", "'n/a' in row 1"),
        ("1,2,3\n4,5", "column 3"),
        ("1,2,3\n4,inf,6", "'inf'"),
        ('"1,234",2,3', "decimals or thousands"),
        ("1.234;0,5;3", "decimals or thousands"),
        ("x,y,z", "no rows of numbers"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, text, words):
    with pytest.raises(DataError, match=words):
        read(saved(tmp_path, text))
