"""`kpuc run`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from click import argument, command, option

import kpuc
from kpuc.cli import flags
from kpuc.cli.terminal import FAILED, Terminal, reporting

if TYPE_CHECKING:
    from kpuc.simulator.simulate import BackendName
    from kpuc.simulator.trace import Trace


@command()
@flags.kmodel
@argument("inputs", metavar="INPUT...", type=flags.PATH, nargs=-1, required=True)
@option(
    "-o",
    "--out",
    metavar="OUT.npz",
    type=flags.PATH,
    help="Save the outputs, or one as .npy. A .png shows the boxes, the mask, or an output.",
)
@flags.head
@flags.anchors
@option("--threshold", metavar="T", type=float, help="The least score, from 0 to 1.  [default: the head's]")
@option("--iou", metavar="X", type=float, help="Suppress boxes that overlap more.  [default: the head's]")
@flags.class_names
@flags.board
@flags.backend
@option("--half", is_flag=True, help="16-bit floats on the GPU.")
@flags.threads
@option("--trace", metavar="DIR", type=flags.PATH, help="Write each layer's result and time.")
@option(
    "--compare", metavar="DIR", type=flags.PATH, help="Find the first layer that differs from this trace."
)
@flags.as_json
def run(
    model: Path,
    inputs: tuple[Path, ...],
    out: Path | None,
    board: Path | None,
    backend: "BackendName",
    half: bool,
    threads: int | None,
    trace: Path | None,
    compare: Path | None,
    as_json: bool,
    **decoding: Any,
) -> None:
    """Run any kmodel in the simulator.

    Each INPUT is a picture, a folder, or a .npy, .npz, .bin or .csv file.
    """
    from kpuc.api.locating import kmodel_files, refuse_overwriting
    from kpuc.api.predicting import predictor
    from kpuc.cli import answers, outputs
    from kpuc.data.values import stack_samples
    from kpuc.files import write_files
    from kpuc.simulator.trace_folder import load_trace

    with reporting(as_json=as_json) as terminal:
        loaded = kpuc.load(model).on(board)
        runner = loaded.runner(backend, threads, half)
        made = predictor(runner, warn=terminal.warn, **decoding)
        sources = [*kmodel_files(model), *inputs, decoding["labels"], decoding["head"], board]
        earlier = load_trace(compare) if compare else None
        sources += compare.iterdir() if compare else ()
        draws = out is not None and answers.can_draw(made, out)
        if out:
            refuse_overwriting([out], sources)
        if out and not draws:
            outputs.check_destination(out, [port.shape for port in runner.outputs])
        if backend == "metal":
            terminal.tell(f"Backend: {runner.simulator.description}")
        results, rows, pictures = [], [], []
        for sample, values, result in made.stream(
            inputs, terminal.warn, partial(terminal.progress, "Running")
        ):
            results.append(result)
            rows.append(values)
            if out and draws:
                pictures.append(answers.drawn_file(result, sample, runner.specs[0], out.suffix))
        recorded = loaded.trace(inputs, backend=backend, half=half) if trace or compare else None
        files = {}
        if out:
            files = (
                outputs.numbered_files(out, pictures)
                if draws
                else outputs.output_files(out, stack_samples(rows))
            )
        wrote = f"Wrote {next(iter(files), out)}" + f" and {len(files) - 1:,} more" * (len(files) > 1)
        if recorded and trace:
            files |= outputs.trace_folder_files(trace, recorded)
        refuse_overwriting(files, sources)
        write_files(files)
        if as_json:
            terminal.show_json(answers.results_json(made, results, rows))
        else:
            for line in answers.results_text(made, results, rows, are_saved=out is not None):
                terminal.say(line)
        if out:
            terminal.tell(wrote)
        if recorded:
            _report_trace(
                recorded, trace, earlier, compare, terminal, terminal.tell if as_json else terminal.say
            )


def _report_trace(
    recorded: "Trace",
    folder: Path | None,
    earlier: "Trace | None",
    other: Path | None,
    terminal: Terminal,
    say: Callable[[str], None],
) -> None:
    from kpuc.simulator.trace import first_difference
    from kpuc.simulator.trace_folder import TIMELINE_FILE

    if folder:
        terminal.tell(f"Wrote {len(recorded.layers)} layers to {folder}; Perfetto opens its {TIMELINE_FILE}")
    if earlier and (difference := first_difference(earlier, recorded)):
        say(f"The first difference from {other} is in {difference}")
        raise SystemExit(FAILED)
    if earlier:
        say(f"No layer differs from {other}")
