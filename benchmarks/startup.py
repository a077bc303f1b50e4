"""How long the light commands take, beside importing NumPy."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import kpuc
from benchmarks.corpus import corpus_folder

_RUNS = 9
_SAMPLE = Path(__file__).parents[1] / "samples/classifier/model.onnx"


def cpu_seconds(*arguments: str | Path) -> float:
    # An installed package has its bytecode compiled.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, env=environment) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        sample = Path(folder, "sample.kmodel")
        kpuc.build(_SAMPLE).save(sample)
        detector = corpus_folder() / "kmodels/v4_slim320/model.kmodel"
        commands: dict[str, tuple[str | Path, ...]] = {
            '`python -c "import numpy"`': ("-c", "import numpy"),
            "`kpuc --help`": ("-m", "kpuc", "--help"),
            "`kpuc inspect`, the sample classifier": ("-m", "kpuc", "inspect", sample),
            "`kpuc inspect`, 73 layers": ("-m", "kpuc", "inspect", detector),
            "`kpuc inspect --json`, 73 layers": ("-m", "kpuc", "inspect", detector, "--json"),
        }
        rounds = [[cpu_seconds(*arguments) for arguments in commands.values()] for _ in range(_RUNS)]
    best = [min(times) for times in zip(*rounds, strict=True)]
    print("| Command | CPU time, ms | Ratio |\n|---|---|---|")
    for title, seconds in zip(commands, best, strict=True):
        print(f"| {title} | {seconds * 1000:.0f} | {seconds / best[0]:.1f}× |")


if __name__ == "__main__":
    main()
