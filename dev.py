"""Runs a task in .venv, which it first sets up. Needs only Python 3.11 or later and pip.

python dev.py sample [NAME] [ARGUMENT...]   classifier (the default), detector, laplacian, mse or style
python dev.py test [PYTEST ARGUMENT...]
python dev.py lint
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")


def run(*command: str | Path) -> None:
    if status := subprocess.call(command, cwd=ROOT):
        sys.exit(status)


def install(extras: str) -> None:
    """Does nothing if these extras were installed from this pyproject.toml, at this place."""
    project = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()[:16]
    stamp = ENVIRONMENT / f"installed-{project}-{extras}"
    if stamp.exists():
        return
    print(f"Installing kpuc into {ENVIRONMENT} ...", file=sys.stderr, flush=True)
    if not any(PROGRAMS.glob("pip*")):
        run(sys.executable, "-m", "venv", ENVIRONMENT)
    pip = (PROGRAMS / "python", "-m", "pip", "--disable-pip-version-check", "--quiet")
    run(*pip, "install", "--editable", f".[{extras}]" if extras else ".")
    stamp.touch()


def main() -> None:
    match sys.argv[1:]:
        case ["sample", *arguments]:
            name = arguments.pop(0) if arguments and not arguments[0].startswith("-") else "classifier"
            install("metal" if name == "style" else "")
            run(PROGRAMS / "python", "-m", f"samples.{name}", *arguments)
        case ["test", *arguments]:
            install("metal,test")
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The test processes already use every core.
            run(PROGRAMS / "python", "-m", "pytest", "--numprocesses=auto", "--maxprocesses=4", *arguments)
        case ["lint"]:
            install("metal,test,lint")
            run(PROGRAMS / "ruff", "check")
            run(PROGRAMS / "ruff", "format", "--check")
            run(PROGRAMS / "mypy")
            run(PROGRAMS / "lint-imports")
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
