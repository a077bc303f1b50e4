"""From the result of each test to what is known of the board."""

from collections.abc import Sequence

from kpuc.probing.answers import PASSED
from kpuc.probing.board import ERROR, FAILED, LOST, OTHER, QUESTIONS, UNTESTED, Board, Verdict
from kpuc.probing.log import HANGS, Log
from kpuc.probing.programs import KFPKG
from kpuc.probing.rates import measured_rates
from kpuc.probing.trials import Trial, trials
from kpuc.toolchain.chip import MAIN_RAM_BYTES
from kpuc.toolchain.errors import DataError
from kpuc.toolchain.patterns import Pattern


def board_of(log: Log, name: str) -> Board:
    tests = trials(log.firmware)
    words = {trial.name: log.words.get(trial.name, LOST) for trial in tests}
    _require_plain(words["plain"], name)
    failed = {x.pattern for x in tests if not x.relies_on and _verdict([words[x.name]]) in FAILED}

    def said(some: Sequence[Trial]) -> list[str]:
        """A test that could not have passed says nothing."""
        return [LOST if trial.relies_on & failed else words[trial.name] for trial in some]

    by_pattern = {pattern: said([x for x in tests if x.pattern is pattern]) for pattern in Pattern}
    by_question = {question: said([x for x in tests if x.name == question]) for question in QUESTIONS}
    by_question["mean"] = by_pattern[Pattern.MEAN_POOL]
    times = {test: word.removeprefix("ns=") for test, word in words.items()}
    return Board(
        firmware=log.firmware.name,
        heap_bytes=log.heap_bytes if 0 < log.heap_bytes <= MAIN_RAM_BYTES else None,
        patterns={pattern.name.lower(): _verdict(each) for pattern, each in by_pattern.items() if each},
        behaviour={question: _answer(question, each) for question, each in by_question.items()},
        rates_ns=measured_rates(
            log.firmware, {test: int(ns) for test, ns in times.items() if ns.isdecimal()}
        ),
        tests=words,
    )


def _verdict(words: Sequence[str]) -> Verdict:
    """Of tests that should all give the same word: the three mean pools must round alike."""
    given = set(words) - {LOST, ERROR}
    if HANGS in given:
        return "hangs"
    if len(given) > 1 or any(word.startswith("wrong") for word in given):
        return "wrong"
    return "passed" if given == set(words) else "untested"


def _answer(question: str, words: Sequence[str]) -> str:
    if (verdict := _verdict(words)) != "passed":
        return OTHER if verdict in FAILED else UNTESTED
    word = QUESTIONS[question][0] if words[0] == PASSED else words[0]
    return word if word in QUESTIONS[question] else OTHER


def _require_plain(word: str, name: str) -> None:
    if word == LOST:
        raise DataError(
            f"{name} lacks the result of test 0, on which all the others rest",
            "Run the probe again with FIRST_TEST at 0, and add what it prints to this log.",
        )
    if word != PASSED:
        how = {ERROR: "did not load", HANGS: "hung the board"}.get(word, "gave wrong values")
        raise DataError(
            f"in {name}, the plain test {how}, although it does only what public kmodels do",
            f"Flash the {KFPKG} that came with the program, and run it again. If that changes nothing, "
            "please send the log to kpuc's issue tracker.",
        )
