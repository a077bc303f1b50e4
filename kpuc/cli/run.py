"""`kpuc run`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from click import argument, command, option

import kpuc
from kpuc.cli import flags
from kpuc.cli.terminal import FAILED, Terminal, reporting, require_another_file

if TYPE_CHECKING:
    from kpuc.simulator.simulate import BackendName
    from kpuc.simulator.trace import Trace

_MOST_SAMPLES_IN_FULL = 3


@command()
@flags.kmodel
@argument("inputs", metavar="INPUT...", type=flags.PATH, nargs=-1, required=True)
@option("-o", "--out", metavar="OUT.npz", type=flags.PATH, help="Save the outputs; or one as .npy or .png.")
@option("--labels", metavar="FILE", type=flags.PATH, help="The names of the classes.")
@flags.backend
@option("--half", is_flag=True, help="16-bit floats on the GPU.")
@flags.threads
@option("--trace", metavar="DIR", type=flags.PATH, help="Write each layer's result and time.")
@option(
    "--compare", metavar="DIR", type=flags.PATH, help="Find the first layer that differs from this trace."
)
def run(
    model: Path,
    inputs: tuple[Path, ...],
    out: Path | None,
    labels: Path | None,
    backend: "BackendName",
    half: bool,
    threads: int | None,
    trace: Path | None,
    compare: Path | None,
) -> None:
    """Run any kmodel in the simulator.

    Each INPUT is a picture, a folder, or a .npy, .npz or .bin file.
    """
    from kpuc.cli import outputs
    from kpuc.data.class_names import read_class_names
    from kpuc.files import write_files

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
        if (names or runner.looks_like_classifier) and not (out and briefly):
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
        raise SystemExit(FAILED)
    if earlier:
        terminal.say(f"No layer differs from {other}")
