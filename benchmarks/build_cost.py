"""CPU time and peak memory of a build, beside a peer's CPU time. Needs Unix.

python -m benchmarks.build_cost [MODEL...] [--nncase PYTHON | --checkout FOLDER] [--pictures N]

PYTHON is an interpreter that can run the corpus's run_peers.py, and FOLDER holds another version of kpuc.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import kpuc
from benchmarks.accuracy import print_row
from benchmarks.corpus import CorpusModel, corpus_models


def build_cost(path: Path, options: dict[str, Any]) -> tuple[float, float]:
    """CPU seconds, and the peak MiB of this process. As for nncase, starting Python is not counted."""
    build = kpuc.build
    start = time.process_time()
    build(path, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - start, peak / (1 << (20 if sys.platform == "darwin" else 10))


def nncase_seconds(model: CorpusModel, python: str, scratch: Path) -> float | None:
    """With its default settings, which are its fastest, on the same samples. None if it cannot compile."""
    results = scratch / "peers.json"
    command = [python, str(model.folder / "run_peers.py"), str(model.folder), str(results)]
    samples = str(len(model.calibration()))
    options = ["--models", model.name, "--peers", "nncase", "--images", "1", "--calibration", samples]
    subprocess.run([*command, *options], check=True, capture_output=True)
    seconds = json.loads(results.read_text(encoding="utf-8"))[model.name]["nncase"].get("compile_cpu_s")
    return None if seconds is None else float(seconds)


def checkout_seconds(name: str, checkout: Path) -> float:
    command = [sys.executable, "-m", "benchmarks.build_cost", name]
    table = subprocess.run(command, cwd=checkout, check=True, capture_output=True, text=True).stdout
    return float(table.splitlines()[-1].split("|")[3])


def repeated_pictures(source: Path, count: int, folder: Path) -> Path:
    for index, picture in enumerate(islice(cycle(sorted(source.iterdir())), count)):
        shutil.copyfile(picture, folder / f"{index:06}{picture.suffix}")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    peers = parser.add_mutually_exclusive_group()
    peers.add_argument("--nncase", metavar="PYTHON")
    peers.add_argument("--checkout", metavar="FOLDER", type=Path)
    parser.add_argument("--pictures", type=int, help="repeat the calibration pictures up to this many")
    arguments = parser.parse_args()
    print_row(["Model", "Peak MiB", "kpuc, s", "Peer, s"])
    print_row(["---"] * 4)
    models, pairs = corpus_models(), []
    for name in arguments.models or [name for name, model in models.items() if model.targets]:
        model, peer = models[name], None
        options = model.options
        with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(max_tasks_per_child=1) as fresh:
            if arguments.pictures and isinstance(options["dataset"], Path):
                options["dataset"] = repeated_pictures(options["dataset"], arguments.pictures, Path(scratch))
            seconds, peak = fresh.submit(build_cost, model.path, options).result()
            if arguments.nncase and model.baselines["nncase"]["compiles"]:
                peer = nncase_seconds(model, arguments.nncase, Path(scratch))
        if arguments.checkout:
            peer = checkout_seconds(name, arguments.checkout)
        if peer is not None:
            pairs.append((seconds, peer))
        print_row([f"`{name}`", f"{peak:.0f}", f"{seconds:.1f}", "" if peer is None else f"{peer:.1f}"])
    if pairs:
        ours, theirs = map(sum, zip(*pairs, strict=True))
        print_row(["Total where both compile", "", f"{ours:.1f} ({ours / theirs:.2f}×)", f"{theirs:.1f}"])


if __name__ == "__main__":
    main()
