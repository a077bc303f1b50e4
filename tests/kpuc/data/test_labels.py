import numpy as np
import pytest

from kpuc.data.class_names import read_class_names
from kpuc.data.labels import true_classes
from kpuc.toolchain.errors import DataError

NAMES = ["a.jpg", "b c.jpg", "é.png"]


def saved(tmp_path, text, encoding="utf-8"):
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    return tmp_path / "labels.csv"


def classes(labels, names=NAMES):
    return true_classes(labels, names, 3, pytest.fail).tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.jpg,2\nb c.jpg,0\né.png,1\n",
        "é.png;1\r\n\r\n;\r\nA.JPG;2,0\r\nb c.jpg;0",
        "a.jpg 2\nb c.jpg 0\né.png 1",
        "2 a.jpg\n0 b c.jpg\n1 é.png",
        'My labels\n\nid\tClass\tpath\n0\t2\t"data\\a.jpg"\n1\t0\tdata/b c.jpg\n2\t1\tdata/é.png',
        "a,dog\nb c,bird\né,cat",
        "label\n2\n0\n1",
        "2.000e+00\n0.000e+00\n1.000e+00",
        '{"a.jpg": 2, "b c.jpg": 0, "é.png": 1}',
        "[2, 0, 1]",
    ],
)
def test_label_files_in_common_spellings(tmp_path, text, encoding):
    assert classes(saved(tmp_path, text, encoding)) == [2, 0, 1]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a.jpg,3\nb c.jpg,1\né.png,2", "'3'"),
        ("a.jpg,0\na.jpg,1", "two different labels"),
        ("x.jpg,0\ny.jpg,1\nz.jpg,2", "no row"),
        ("a.jpg,0,1\nb c.jpg,1,1", "which column"),
        ("0\n1", "2 rows for 3 samples"),
        ("\n", "empty"),
    ],
)
def test_doubtful_label_files_are_refused(tmp_path, text, words):
    with pytest.raises(DataError, match=words):
        classes(saved(tmp_path, text))


def test_a_sample_without_a_row_is_reported(tmp_path):
    warnings = []
    assert true_classes(saved(tmp_path, "a.jpg,2\né.png,1"), NAMES, 3, warnings.append).tolist() == [2, -1, 1]
    assert "b c.jpg" in warnings[0]


def test_class_folders_count_in_sorted_order_or_in_that_of_a_names_file(tmp_path):
    names = ["bird/0.png", "cat/0.png", "dog/0.png", "dog/1.png"]
    assert classes(None, names) == [0, 1, 2, 2]
    assert classes(saved(tmp_path, "dog\nbird\ncat"), names) == [1, 2, 0, 0]
    assert classes(None, ["2/a.png", "0/b.png"]) == [2, 0]
    assert true_classes(None, names[:2], 3, pytest.fail) is None


def test_labels_as_arrays(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.zeros(3), labels=np.eye(3)[[2, 0, 1]])
    assert classes(tmp_path / "data.npz") == classes([2, 0, 1]) == [2, 0, 1]


@pytest.mark.parametrize(
    "text",
    [
        "cat\nsea lion\ndog\n\n",
        "cat, sea lion, dog",
        "0 cat\n1 sea lion\n2 dog",
        "id;name\n2;dog\n0;cat\n1;sea lion",
        '["cat", "sea lion", "dog"]',
        '{"0": "cat", "1": "sea lion", "2": "dog"}',
    ],
)
def test_class_names_in_common_spellings(tmp_path, text):
    assert read_class_names(saved(tmp_path, text), 3) == ["cat", "sea lion", "dog"]


def test_the_wrong_number_of_names_is_refused(tmp_path):
    with pytest.raises(DataError, match="2 names"):
        read_class_names(saved(tmp_path, "cat\ndog"), 3)
