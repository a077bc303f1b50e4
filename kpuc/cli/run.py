"""`kpuc run`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import kpuc
from kpuc.cli import flags
from kpuc.cli.terminal import Terminal, reporting, require_another_file

if TYPE_CHECKING:
    from kpuc.simulator.trace import Trace

_MOST_SAMPLES_IN_FULL = 3


def run(
    model: flags.Kmodel,
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Pictures, folders, or .npy, .npz or .bin files.")
    ],
    out: Annotated[
        Path | None,
        Option("-o", "--out", metavar="OUT.npz", help="Save the outputs; or one as .npy or .png."),
    ] = None,
    labels: Annotated[Path | None, Option(metavar="FILE", help="The names of the classes.")] = None,
    backend: flags.Backend = "cpu",
    half: Annotated[bool, Option("--half", help="16-bit floats on the GPU.")] = False,
    threads: flags.Threads = None,
    trace: Annotated[Path | None, Option(metavar="DIR", help="Write each layer's result and time.")] = None,
    compare: Annotated[
        Path | None, Option(metavar="DIR", help="Find the first layer that differs from this earlier trace.")
    ] = None,
) -> None:
    """Run any kmodel in the simulator."""
    from kpuc.cli import outputs
    from kpuc.files import write_files
    from kpuc.quantize.data.class_names import read_class_names

    with reporting() as terminal:
        loaded = kpuc.load(model)
        runner = loaded.runner(backend, threads, half)
        if labels and not runner.classes:
            raise kpuc.OptionError("the first output is not one score for each class", "Leave out --labels.")
        names = read_class_names(labels, runner.classes) if labels else []
        if out:
            require_another_file(out, model, *inputs)
            outputs.check_destination(out, [port.shape for port in runner.outputs])
        if backend == "metal":
            terminal.tell(f"Backend: {runner.simulator.description}")
        results = runner.run(inputs, terminal.warn, partial(terminal.progress, "Running"))
        if out:
            write_files(outputs.output_files(out, results.outputs))
        for line in outputs.describe_outputs([port.name for port in runner.outputs], results.outputs):
            terminal.say(line)
        briefly = len(results.samples) > _MOST_SAMPLES_IN_FULL
        if runner.classes and not (out and briefly):
            for sample, scores in zip(results.samples, results.outputs[0], strict=True):
                terminal.say(outputs.top_classes(sample, scores, names, briefly=briefly))
        if out:
            terminal.tell(f"Wrote {out}")
        if trace or compare:
            _report_trace(loaded.trace(inputs, backend=backend, half=half), trace, compare, terminal)


def _report_trace(recorded: "Trace", folder: Path | None, other: Path | None, terminal: Terminal) -> None:
    from kpuc.files import write_files
    from kpuc.simulator.trace import first_difference
    from kpuc.simulator.trace_folder import TIMELINE_FILE, load_trace, trace_files

    earlier = load_trace(other) if other else None
    if folder:
        write_files({folder / name: content for name, content in trace_files(recorded).items()})
        terminal.tell(f"Wrote {len(recorded.layers)} layers to {folder}; Perfetto opens its {TIMELINE_FILE}")
    if earlier and (difference := first_difference(earlier, recorded)):
        terminal.say(f"The first difference from {other} is in {difference}")
        raise typer.Exit(1)
    if earlier:
        terminal.say(f"No layer differs from {other}")
