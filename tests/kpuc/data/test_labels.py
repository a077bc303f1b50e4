import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpuc.data.labels import true_classes
from kpuc.toolchain.errors import DataError

NAMES = ["a.jpg", "b c.jpg", "é.png"]


def saved(tmp_path, text, encoding="utf-8"):
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    return tmp_path / "labels.csv"


def classes(labels, names=NAMES):
    return true_classes(labels, names, 3, pytest.fail).tolist()


def classes_and_warnings(labels, names=NAMES):
    warnings = []
    return true_classes(labels, names, 3, warnings.append).tolist(), "\n".join(warnings)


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
        "2 0 1",
        '["sea lion", "cat", "hot dog"]',
        "a.jpg: 2\nb c.jpg: 0\né.png: 1",
    ],
)
def test_label_files_in_common_spellings(tmp_path, text, encoding):
    found, warnings = classes_and_warnings(saved(tmp_path, text, encoding))
    assert found == [2, 0, 1]
    assert "cp1252" in warnings if encoding == "cp1252" and not text.isascii() else not warnings


@pytest.mark.parametrize(
    "text",
    [
        "filename,species,fold\na.jpg,dog,0\nb c.jpg,bird,1\né.png,cat,2",
        "fold;filename;breed\n0;a.jpg;dog\n1;b c.jpg;bird\n2;é.png;cat",
        "filename species fold\na.jpg dog 0\nb c.jpg bird 1\né.png cat 2",
        "label,weight\n2,1\n0,1\n1,2",
        "Weight\tClass ID\n1\t2\n1\t0\n2\t1",
        "label weight\n2 1\n0 1\n1 2",
        "split  breed\ntest  dog\ntrain  bird\ntest  cat",
        "index,digit\n0,2\n1,0\n2,1",
        "Survey\nDate,2026-01-05\n\nlabel,file,run\n2,a.jpg,0\n0,b c.jpg,1\n1,é.png,2\nTotal,,3",
        '[{"file": "a.jpg", "label": 2}, {"label": 0, "file": "b c.jpg"}, {"x": 0, "label": 1, "file": "é"}]',
        '[{"label": 2, "fold": 0}, {"fold": 1, "label": 0}, {"label": 1}]',
        '{"a.jpg": {"label": 2, "run": 0}, "b c.jpg": {"run": 1, "label": 0}, "é.png": {"label": 1}}',
    ],
)
def test_the_class_column_is_known_by_its_heading(tmp_path, text):
    assert classes(saved(tmp_path, text)) == [2, 0, 1]


@pytest.mark.parametrize(
    ("text", "taken"),
    [
        ("file,target,category\na.jpg,2,a\nb c.jpg,0,b\né.png,1,c", "'target'"),
        ("file,source,digit\na.jpg,web,2\nb c.jpg,web,0\né.png,web,1", "'digit'"),
        ("a.jpg,ant,2\nb c.jpg,bee,0\né.png,cow,1", "'2'"),
        ("10,2\n11,0\n12,1", "'2'"),
    ],
)
def test_a_column_that_no_heading_singles_out_is_named(tmp_path, text, taken):
    found, warnings = classes_and_warnings(saved(tmp_path, text))
    assert found == [2, 0, 1] and taken in warnings


@pytest.mark.parametrize(
    "text",
    [
        "0,0,1\n1,0,0\n0,1,0",
        "0.0e+00 0.0e+00 1.0e+00\n1.0e+00 0.0e+00 0.0e+00\n0.0e+00 1.0e+00 0.0e+00",
        "filename, bird, cat, dog\né.png, 0, 1, 0\na.jpg, 0, 0, 1\nb c.jpg, 1, 0, 0",
        "fold,noise,other,target\n1,0,0,1\n0,1,0,0\n1,0,1,0",
        "[[0, 0, 1], [1, 0, 0], [0, 1, 0]]",
        '[{"file": "é", "y": [0, 1, 0]}, {"y": [0, 0, 1], "file": "a"}, {"file": "b c", "y": [1, 0, 0]}]',
    ],
)
def test_one_hot_rows(tmp_path, text):
    assert classes(saved(tmp_path, text)) == [2, 0, 1]


def test_one_hot_columns_out_of_sorted_order_keep_their_places_with_a_warning(tmp_path):
    found, warnings = classes_and_warnings(saved(tmp_path, "red,green,blue\n0,0,1\n1,0,0\n0,1,0"))
    assert found == [2, 0, 1] and "not sorted" in warnings


@pytest.mark.parametrize(
    "text",
    [
        "split digit\ntest 2\ntest 0\ntest 1\ntest 1",
        "source bird cat dog\nweb 0 0 1\nweb 1 0 0\nweb 0 1 0\nweb 0 1 0",
        "test 0.0 0.0 1.0\ntest 1.0 0.0 0.0\ntest 0.0 1.0 0.0\ntest 0.0 1.0 0.0",
        "fold filename digit\n0 d.jpg 1\n1 a.jpg 2\n2 b.jpg 0\n0 c.jpg 1",
        "stage 3\nstage 1\nstage 2\nstage 2",
        "Test set\ngreat white shark\nblue whale\ncod\ncod",
    ],
)
def test_blanks_separate_the_columns_of_a_table_but_not_the_words_of_a_name(tmp_path, text):
    assert classes(saved(tmp_path, text), ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]) == [2, 0, 1, 1]


def test_an_index_is_no_one_hot_column_and_is_the_class_only_if_it_repeats(tmp_path):
    for text, expected in [
        ("Class;path;index\n1;a.jpg;0\n0;b.jpg;1", [1, 0]),
        ("index,cat,dog\n0,0,1\n1,1,0", [1, 0]),
        ("file,index\na.jpg,1\nb.jpg,0", [1, 0]),
        ("file,source,index\na.jpg,web,1\nb.jpg,web,1", [1, 1]),
    ]:
        found = true_classes(saved(tmp_path, text), ["a.jpg", "b.jpg"], 2, lambda message: None)
        assert found.tolist() == expected


def test_a_heading_that_is_also_a_class_gets_a_warning(tmp_path):
    found, warnings = classes_and_warnings(saved(tmp_path, "target\ntarget\nnoise\nother"))
    assert found == [2, 0, 1] and "first 'target'" in warnings
    assert classes(saved(tmp_path, "target\nnoise\nother")) == [2, 0, 1]


def test_labels_in_order_for_numbered_files_get_a_warning(tmp_path):
    truth = [n % 3 for n in range(12)]
    column = saved(tmp_path, "\n".join(map(str, truth)))
    for labels in (column, truth):
        found, warnings = classes_and_warnings(labels, sorted(f"{n}.png" for n in range(1, 13)))
        assert found == truth and "10 comes before 2" in warnings
        assert classes(labels, [f"{n:02}.png" for n in range(1, 13)]) == truth
        assert classes(labels, [f"data.npy[{n}]" for n in range(12)]) == truth


def test_numbers_name_files_only_where_they_cannot_be_classes(tmp_path):
    names = ["0.png", "1.png", "2.png", "3.png"]
    for text in ("3,1\n0,2\n1,0\n2,1", "label,weight\n2,1\n0,3\n1,1\n1,2", "0,0,1\n1,0,0\n0,1,0\n0,1,0"):
        assert classes(saved(tmp_path, text), names) == [2, 0, 1, 1]
    folders = ["bird/0.png", "cat/1.png", "dog/2.png", "dog/3.png"]
    assert classes(saved(tmp_path, "0 dog\n1 bird\n2 cat"), folders) == [1, 2, 0, 0]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.data())
def test_no_order_of_rows_or_columns_changes_the_labels(tmp_path_factory, data):
    truth = data.draw(st.permutations([0, 1, 2, 2, 1]))
    names = [f"my {n}, b.jpg" for n in range(5)]
    spell = data.draw(st.sampled_from([str, float, ["ant", "sea lion", "stage 2"].__getitem__]))
    keys = data.draw(st.permutations(["file", "label", "fold", "run", "note"]))
    records = [
        {"file": name, "label": spell(label), "fold": n % 3, "run": n % 2, "note": 'a "b"\nc'}
        for n, (name, label) in enumerate(zip(names, truth, strict=True))
    ]
    records = [{key: record[key] for key in keys} for record in data.draw(st.permutations(records))]
    table = io.StringIO()
    writer = csv.DictWriter(table, keys, delimiter=data.draw(st.sampled_from(",\t|")))
    writer.writeheader()
    writer.writerows(records)
    for text in (table.getvalue(), json.dumps(records, indent=1)):
        assert classes(saved(tmp_path_factory.mktemp("labels"), text), names) == truth


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a.jpg,3\nb c.jpg,1\né.png,2", "'3'"),
        ("a.jpg,0\na.jpg,1", "two different labels"),
        ("x.jpg,0\ny.jpg,1\nz.jpg,2", "no row"),
        ("a.jpg,0,1\nb c.jpg,1,1", "which column"),
        ("file,animal,run\na.jpg,dog,0\nb c.jpg,bird,1\né.png,cat,2", "which column"),
        ("file,fold\na.jpg,0\nb c.jpg,1\né.png,2", "which column"),
        ("0,1,1\n1,0,0\n0,1,0", "which column"),
        ('a.jpg,"[0, 0, 1]"\nb c.jpg,"[1, 0, 0]"\né.png,"[0, 1, 0]"', "none of the 3 classes"),
        ("label\n2\n0\n1\n1", "5 rows for 3 samples"),
        ('[{"file": "a.jpg", "label": 2}', "not one valid list"),
        ("cat\ncat\ndog\nbird", "4 rows for 3 samples"),
        ("id run animal\na.jpg 1 dog\nb c.jpg 2 bird\né.png 0 cat", "which column"),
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
