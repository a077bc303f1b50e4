"""Logs as terminals save them, and files that are no whole log."""

import re
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kpuc
from kpuc.toolchain.patterns import Pattern
from tests.support.cli import kpuc as command


def line(text):
    return f"[kpuc {text} {zlib.crc32(text.encode()):08x}]\n"


def each_line(log, form):
    return "".join(form.format(each) for each in log.splitlines())


NOISES = {
    "times and CRLF": lambda log: each_line(log, "[12:00:01.250] RX: {}\r\n"),
    "colours": lambda log: each_line(log.replace(" end ", " \x1b[1;32mend\x1b[0m "), "\x1b[K{}\r"),
    "wrapped": lambda log: re.sub(r"(.{25})", "\\1\r\n", log),
    "UTF-16": lambda log: log.encode("utf-16"),
    "a reset": lambda log: b"\xff\0\xfe\x1b\x80[kpuc [MAIXPY] Pll0:freq:806000000\n" + log.encode() + b">>> ",
    "other messages": lambda log: each_line(log, "model load succeed\n模型 {}\n"),
    "a run that was stopped": lambda log: log[: log.index("[kpuc end 9 ")] + log,
    "twice": lambda log: 2 * log,
}


@pytest.mark.parametrize("noise", NOISES)
def test_noise_changes_nothing(sdk, sound_log, noise):
    assert sdk.read(NOISES[noise](sound_log)) == sdk.read(sound_log)


def test_a_damaged_line_is_neither_a_fault_nor_a_rate(sdk, sound_log):
    log = sound_log.replace("neighbours passed", "neighbours pasted").replace("time_pad ns=", "time_pad ns=1")
    board = sdk.read(log)
    assert not board.failed and board.patterns["neighbours"] == "untested" and "pad" not in board.rates_ns
    assert re.search(r"no whole line for tests \d+ \(time_pad\), \d+ \(neighbours\)", board.summary())


def test_rates_without_their_baseline_are_left_out(sdk, sound_log):
    rates = sdk.read(sound_log.replace("time_operands_v4 ns", "")).rates_ns
    assert "pad" not in rates and rates["kpu_layer_v4"] == pytest.approx(11_000, rel=0.01)


def test_a_clock_that_says_nothing_gives_no_rates(sdk, sound_log):
    log = re.sub(r"\[kpuc (end \d+ \w+ ns=).*", lambda match: line(match[1] + "30000000"), sound_log)
    assert sdk.read(log).rates_ns == {}


@settings(max_examples=30, deadline=None, derandomize=True)
@given(share=st.floats(0, 0.98))
def test_a_log_that_is_cut_anywhere_is_refused(sdk, sound_log, share):
    with pytest.raises(kpuc.DataError, match=r"cut short|no log of the probe"):
        sdk.read(sound_log[: int(share * len(sound_log))])


def test_the_remedy_for_a_hang_works_with_a_second_log(sdk, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    faulty = {"fault": Pattern.ROW_RANGE, "hangs": True}
    (tmp_path / "1.log").write_text(sdk.printed(sdk.board(**faulty)))
    refusal = command("probe", "--read", "1.log", "-o", "board.json", status=1).stderr
    assert Pattern.ROW_RANGE.value in refusal and not (tmp_path / "board.json").exists()
    first = int(re.search(r"set FIRST_TEST in main.c to (\d+)", refusal)[1])
    (tmp_path / "2.log").write_text(sdk.printed(sdk.board(**faulty), first))
    said = command("probe", "--read", "1.log", "--read", "2.log", "-o", "board.json").stdout
    assert f"It hangs on a file that {Pattern.ROW_RANGE.value}." in said


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda log: "", "is no log of the probe"),
        (lambda log: "PASS: the chip agrees with the simulator\n", "is no log of the probe"),
        (lambda log: bytes(range(256)) * 99, "115200 baud"),
        (lambda log: log[log.index("[kpuc begin 5 ") :], "lacks the probe's first line"),
        (lambda log: line("start sdk 00000000 0 1 0") + log, "another version of kpuc"),
        (lambda log: log.replace("plain passed", ""), "lacks the result of test 0"),
    ],
)
def test_foreign_logs(sdk, sound_log, spoil, message):
    with pytest.raises(kpuc.DataError, match=message):
        sdk.read(spoil(sound_log))


def test_wrong_usage(sdk, sound_log, tmp_path):
    log = tmp_path / "probe.log"
    log.write_text(sound_log)
    for arguments in ([], ["--for", "sdk"], ["--for", "sdk", "--read", log], ["--read", log, "-o", log]):
        command("probe", *arguments, status=2)
    assert "is the probe's program" in command("probe", "--read", sdk.folder / "main.c", status=1).stderr
    assert "cannot read" in command("probe", "--read", tmp_path, status=1).stderr
    assert log.read_text() == sound_log
