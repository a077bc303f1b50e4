"""`kpuc run`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from click import argument, command, option

import kpuc
from kpuc.cli import flags
from kpuc.cli.terminal import FAILED, Terminal, reporting

if TYPE_CHECKING:
    from kpuc.simulator.simulate import BackendName
    from kpuc.simulator.trace import Trace

_MOST_SAMPLES_IN_FULL = 3


@command()
@flags.kmodel
@argument("inputs", metavar="INPUT...", type=flags.PATH, nargs=-1, required=True)
@option("-o", "--out", metavar="OUT.npz", type=flags.PATH, help="Save the outputs; or one as .npy or .png.")
@flags.class_names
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
    from kpuc.api.labelling import read_labels
    from kpuc.api.locating import kmodel_files, refuse_overwriting
    from kpuc.cli import outputs
    from kpuc.files import write_files
    from kpuc.simulator.trace_folder import load_trace

    with reporting() as terminal:
        loaded = kpuc.load(model)
        runner = loaded.runner(backend, threads, half)
        names = read_labels(labels, [port.shape for port in runner.outputs], terminal.warn) or loaded.labels
        sources = [*kmodel_files(model), *inputs, labels]
        earlier = load_trace(compare) if compare else None
        sources += compare.iterdir() if compare else ()
        if out:
            refuse_overwriting([out], sources)
            outputs.check_destination(out, [port.shape for port in runner.outputs])
        if backend == "metal":
            terminal.tell(f"Backend: {runner.simulator.description}")
        results = runner.run(inputs, terminal.warn, partial(terminal.progress, "Running"))
        recorded = loaded.trace(inputs, backend=backend, half=half) if trace or compare else None
        files = outputs.output_files(out, results.outputs) if out else {}
        if recorded and trace:
            files |= outputs.trace_folder_files(trace, recorded)
        refuse_overwriting(files, sources)
        write_files(files)
        for line in outputs.describe_outputs([port.name for port in runner.outputs], results.outputs):
            terminal.say(line)
        briefly = len(results.samples) > _MOST_SAMPLES_IN_FULL
        if (names or runner.looks_like_classifier) and not (out and briefly):
            for sample, scores in zip(results.samples, results.outputs[0], strict=True):
                terminal.say(outputs.top_classes(sample, scores, names, briefly=briefly))
        if out:
            terminal.tell(f"Wrote {out}")
        if recorded:
            _report_trace(recorded, trace, earlier, compare, terminal)


def _report_trace(
    recorded: "Trace", folder: Path | None, earlier: "Trace | None", other: Path | None, terminal: Terminal
) -> None:
    from kpuc.simulator.trace import first_difference
    from kpuc.simulator.trace_folder import TIMELINE_FILE

    if folder:
        terminal.tell(f"Wrote {len(recorded.layers)} layers to {folder}; Perfetto opens its {TIMELINE_FILE}")
    if earlier and (difference := first_difference(earlier, recorded)):
        terminal.say(f"The first difference from {other} is in {difference}")
        raise SystemExit(FAILED)
    if earlier:
        terminal.say(f"No layer differs from {other}")
