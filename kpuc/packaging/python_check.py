"""The known-answer test as a MicroPython script."""

import textwrap

from kpuc.packaging.flashed import FlashedModel
from kpuc.packaging.known_answer import PATTERN_LAYOUT, Answer
from kpuc.packaging.micropython import bytes_feeder, display_release, part, picture_maker, script

_DIGITS_IN_LINE = 96


def known_answer_script(model: FlashedModel, kfpkg: str) -> str:
    memory, answers = model.heap.script, model.test.answers
    if model.input.is_picture:
        maker = [
            picture_maker(model, borrowing=memory.borrows_frame),
            part("known_picture", **PATTERN_LAYOUT),
        ]
    else:
        maker = [bytes_feeder(model), part("known_data")]
    test = part(
        "known_answer",
        pattern=_hexadecimal(model.test.pattern.tobytes(), indent=4),
        answers="\n".join(_row(answers[index]) for index in model.readable),
        free_display=display_release(model),
    )
    purpose = f"Checks that the chip gives the simulator's results for {model.name}.kmodel."
    return script(model, kfpkg, purpose, [*maker, test], memory.python_heap_bytes)


def _row(answer: Answer) -> str:
    sums = _hexadecimal(answer.sums.astype("<f4").tobytes(), indent=8)
    return f"    ({answer.stretch}, {answer.tolerance:.3g}, unhexlify(\n{sums}\n    )),"


def _hexadecimal(data: bytes, *, indent: int) -> str:
    return "\n".join(f'{" " * indent}b"{line}"' for line in textwrap.wrap(data.hex(), _DIGITS_IN_LINE))
