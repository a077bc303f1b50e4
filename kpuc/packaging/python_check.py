"""The known-answer test as a MicroPython script."""

import textwrap

import numpy as np

from kpuc.heads.decoding import candidates_of, read_fields
from kpuc.packaging.flashed import FlashedModel
from kpuc.packaging.known_answer import PATTERN_LAYOUT, Answer
from kpuc.packaging.micropython import bytes_feeder, display_release, part, picture_maker, script
from kpuc.validation.script_memory import most_listed_values

_DIGITS_IN_LINE = 96
_MOST_SCORES, _CLEAR_GAP = 48, 1.002


def known_answer_script(model: FlashedModel, kfpkg: str) -> str:
    memory, answers = model.heap.script, model.test.answers
    if model.input.is_picture:
        maker = [
            picture_maker(model, borrowing=memory.borrows_frame),
            part("known_picture", **PATTERN_LAYOUT),
        ]
    else:
        maker = [bytes_feeder(model), part("known_data")]
    shared = {
        "pattern": _hexadecimal(model.test.pattern.tobytes(), indent=4),
        "free_display": display_release(model),
    }
    is_too_long = model.outputs[0].elements > most_listed_values(beside_picture=model.input.is_picture)
    by_boxes = model.suits_yolo2 and model.heap.firmware.lists_outputs and is_too_long
    if by_boxes:
        test = part("known_boxes", **_highest_scores(model), **shared)
    else:
        test = part("known_answer", answers="\n".join(_row(answers[n]) for n in model.readable), **shared)
    purpose = f"Checks that the chip gives the simulator's results for {model.name}.kmodel."
    return script(model, kfpkg, purpose, [*maker, test], memory.python_heap_bytes, as_yolo2=by_boxes)


def _highest_scores(model: FlashedModel) -> dict[str, str]:
    """In the order of the candidates, above a threshold that lies in a clear gap among the best."""
    assert model.decoder is not None
    (fields,) = read_fields(model.decoder, model.test.outputs)
    scores = candidates_of(model.decoder, model.decoder.levels[0], fields).scores
    best = np.append(2 * scores.max(), np.sort(scores)[::-1][:_MOST_SCORES])
    gaps = best[:-1] / best[1:]
    last = max(np.flatnonzero(gaps > _CLEAR_GAP))
    threshold = min(np.sqrt(best[last] * best[last + 1]), 1)
    listed = "".join(f"\n    {score:.7g}," for score in scores[scores > threshold])
    return {"threshold": f"{threshold:.7g}", "scores": f"({listed}\n)"}


def _row(answer: Answer) -> str:
    sums = _hexadecimal(answer.sums.astype("<f4").tobytes(), indent=8)
    return f"    ({answer.stretch}, {answer.tolerance:.3g}, unhexlify(\n{sums}\n    )),"


def _hexadecimal(data: bytes, *, indent: int) -> str:
    return "\n".join(f'{" " * indent}b"{line}"' for line in textwrap.wrap(data.hex(), _DIGITS_IN_LINE))
