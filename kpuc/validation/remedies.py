"""Where a file is too large for one firmware, the others that it fits as it is."""

from collections.abc import Sequence
from dataclasses import replace

from kpuc.validation.firmwares import Subject, Verdict, verdict

NO_CAMERA = " (without the camera)"


def with_alternatives(refused: Verdict, verdicts: Sequence[Verdict], subject: Subject) -> Verdict:
    if refused.heap.fits:
        return refused
    advice = []
    if others := [each.firmware.name + _caveat(each) for each in verdicts if _serves(each)]:
        advice.append(f"It fits {listed(others, 'and')}.")
    if refused.firmware.streams_from_flash and not refused.heap.flash_buffers:
        streamed = replace(subject, use=replace(subject.use, from_flash=True))
        if _serves(other := verdict(streamed, refused.firmware, refused.budget_bytes)):
            advice.append(f"With --from-flash it runs on {refused.firmware.title}{_caveat(other)}.")
    if not advice:
        return refused
    heap, *rest = refused.problems
    remedy = " ".join([*advice, f"Otherwise {heap.remedy[0].lower()}{heap.remedy[1:]}"])
    return replace(refused, problems=(replace(heap, remedy=remedy), *rest))


def listed(words: Sequence[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _serves(other: Verdict) -> bool:
    return other.ok and other.heap.fits_with_script and bool(other.readable_outputs)


def _caveat(other: Verdict) -> str:
    return "" if other.heap.fits_with_camera else NO_CAMERA
