import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpuc.data.class_names import read_class_names
from kpuc.toolchain.errors import DataError


def names(folder, text, classes=3, encoding="utf-8", warn=pytest.fail):
    (folder / "names.txt").write_bytes(text.encode(encoding))
    return read_class_names(folder / "names.txt", classes, warn)


@pytest.mark.parametrize(
    "text",
    [
        "cat\nsea lion\ndog\n\n",
        "# My classes\nName\n'cat',\r\n\"sea lion\",\r\n,\r\ndog,",
        "cat, sea lion, dog",
        "0 cat\n1 sea lion\n2 dog",
        "dog: 2\ncat: 0\nsea lion: 1",
        "1,cat\n2,sea lion\n3,dog",
        "id;name\n2;dog\n0;cat\n1;sea lion",
        "colour,name,id\nred,dog,2\nblue,cat,0\ngrey,sea lion,1",
        "name,count\ncat,2\nsea lion,1\ndog,3",
        "nc: 3\nnames:\n  0: cat\n  1: sea lion\n  2: dog",
        '["cat", "sea lion", "dog"]',
        '{"0": "cat", "1": "sea lion", "2": "dog"}',
        '{"dog": 2, "cat": 0, "sea lion": 1}',
        '[{"id": 2, "name": "dog"}, {"name": "cat", "id": 0}, {"name": "sea lion", "id": 1}]',
        "labels = ['cat', 'sea lion', 'dog']",
        'classes=(\n  "cat",  # indoors\n  "sea lion",\n  "dog",\n)\n',
        "{0: 'cat',\n 1: 'sea lion',\n 2: 'dog'}",
    ],
)
def test_common_spellings(tmp_path, text):
    assert names(tmp_path, text) == ["cat", "sea lion", "dog"]


@pytest.mark.parametrize(
    "lines",
    [
        ["stage 1", "stage 2"],
        ["2 euro", "1 euro"],
        ["0 fingers", "1 finger", "2 fingers"],
        ["Class 0", "Class 1", "Class 2"],
        ["A", "#", ","],
        ["#1", "#2", '"', "'", ";", "|", "[", "]"],
        ["target", "background"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus"],
        ["1", "0", "2"],
        ["←", "→", "π", "°"],
        ["sea lion"],
    ],
)
def test_one_name_on_each_line_is_kept_whole(tmp_path, lines):
    assert names(tmp_path, "\n".join(lines) + "\n", len(lines)) == lines


def test_numbers_before_names_that_hold_numbers(tmp_path):
    assert names(tmp_path, "0 Class 1\n1 Class 2", 2) == ["Class 1", "Class 2"]


def test_numbers_that_may_belong_to_the_names_get_a_warning_whose_remedy_works(tmp_path):
    warnings = []
    assert names(tmp_path, "1 euro\n2 euros", 2, warn=warnings.append) == ["euro", "euros"]
    assert "'2 euros'" in warnings[0] and "Quote" in warnings[0]
    assert names(tmp_path, '"1 euro"\n"2 euros"', 2) == ["1 euro", "2 euros"]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(st.text("ab1 #,;:'\"[]é猫", min_size=1).filter(lambda s: s == s.strip()), min_size=2, max_size=4)
)
def test_any_names_survive_a_json_or_python_list(tmp_path_factory, expected):
    for text in (json.dumps(expected), f"labels = {expected}"):
        assert names(tmp_path_factory.mktemp("names"), text, len(expected)) == expected


@pytest.mark.parametrize(
    ("encoding", "title", "lines"),
    [
        ("gbk", "GBK", ["猫", "狗", "鸟"]),
        ("gbk", "GBK", ["可回收垃圾", "厨余垃圾", "有害垃圾"]),
        ("shift_jis", "Shift-JIS", ["猫", "犬", "鳥"]),
        ("shift_jis", "Shift-JIS", ["りんご", "バナナ", "みかん"]),
        ("cp1252", "Western", ["vélo", "voiture", "piéton"]),
    ],
)
def test_a_code_page_is_read_and_named(tmp_path, encoding, title, lines):
    (tmp_path / "names.txt").write_bytes("\r\n".join(lines).encode(encoding))
    with pytest.warns(UserWarning, match=f"{title}.*{lines[0]}"):
        assert read_class_names(tmp_path / "names.txt", 3) == lines


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_needs_no_warning(tmp_path, encoding):
    assert names(tmp_path, "猫\nÄÖÜ\n#", encoding=encoding) == ["猫", "ÄÖÜ", "#"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("cat\ndog", "2 names"),
        ("# pets\ncat\ndog", "2 names"),
        ("id,name\n0,cat\n1,dog", "2 names"),
        ("labels = ['cat', 'dog', 'bird'", "not one valid"),
        ("{'cat', 'dog', 'bird'}", "not one valid"),
        ("train: images\nnc: 3\nnames: ['cat', 'dog', 'bird']", "list alone"),
        ("names: [cat, dog, bird]", "list alone"),
        ("names:\n- cat\n- dog\n- bird", "list alone"),
        ("cat\0\ndog\nbird", "not a text file"),
        ("", "empty"),
    ],
)
def test_doubtful_files_are_refused(tmp_path, text, words):
    with pytest.raises(DataError, match=words):
        names(tmp_path, text)
