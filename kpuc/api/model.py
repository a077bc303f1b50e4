"""A compiled model, and all that can be done with it. Each method imports only what it needs."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kpuc.api.locating import refuse_overwriting
from kpuc.api.opening import open_kmodel
from kpuc.api.options import PathLike, Size, read_firmware
from kpuc.driver.progress import Progress, ignore
from kpuc.emitters.kmodel.file import read_kmodel
from kpuc.emitters.sidecar import Sidecar, sidecar_path
from kpuc.files import write_files
from kpuc.reports.inspection import Inspection, inspect_kmodel
from kpuc.reports.memory_map import MemoryMap
from kpuc.reports.ports import Port
from kpuc.toolchain.errors import KmodelError, OptionError
from kpuc.toolchain.firmwares import FIRMWARES, MAIXPY, SDK, Firmware, Version
from kpuc.toolchain.latency import PUBLISHED_RATES
from kpuc.toolchain.streaming import require_streaming
from kpuc.validation.firmwares import Use
from kpuc.validation.structure import sidecar_problem
from kpuc.validation.validate import validate_kmodel

if TYPE_CHECKING:
    from rich.console import RenderableType

    from kpuc.api.boards import BoardSource
    from kpuc.api.checking import Validation
    from kpuc.api.graphs import Bindings, InputShapes, ModelSource
    from kpuc.api.labelling import ClassNames
    from kpuc.api.summary import BuildRecord
    from kpuc.data.labels import Labels
    from kpuc.data.normalisation import Numbers
    from kpuc.data.reader import Source
    from kpuc.heads.head_file import Anchors, HeadSource
    from kpuc.heads.results import Result
    from kpuc.probing.board import Board
    from kpuc.runner import Runner
    from kpuc.simulator.simulate import BackendName
    from kpuc.simulator.trace import Trace
    from kpuc.toolchain.inputs import Resize
    from kpuc.toolchain.ir.arrays import Array

_SUMMARY_COLUMNS = 110


@dataclass(frozen=True)
class MemoryMaps:
    main: MemoryMap
    kpu: MemoryMap


class Model:
    """A kmodel with its sidecar, if it has one. `kpuc.build` and `kpuc.load` make these."""

    def __init__(
        self,
        data: bytes,
        sidecar: Sidecar | KmodelError | None,
        *,
        name: str,
        record: BuildRecord | None = None,
        was_reversed: bool = False,
    ) -> None:
        self.data = data
        self.name = name
        self._sidecar = sidecar
        self._record = record
        self._use = Use(from_flash=was_reversed, reversed_words=was_reversed)
        self._board: Board | None = None
        self._runners: dict[tuple[BackendName, int | None, bool], Runner] = {}

    @property
    def format(self) -> Version:
        return self._inspection.model.version

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._inspection.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._inspection.outputs

    @property
    def labels(self) -> tuple[str, ...]:
        return self.sidecar.labels if self.sidecar else ()

    @property
    def from_flash(self) -> bool:
        return self._use.from_flash or (self.sidecar is not None and self.sidecar.from_flash)

    @property
    def estimated_ms(self) -> float:
        return self._inspection.estimate.total_ms

    @property
    def memory_map(self) -> MemoryMaps:
        return MemoryMaps(self._inspection.main_memory, self._inspection.kpu_memory)

    @property
    def warnings(self) -> list[str]:
        return list(self._record.warnings) if self._record else self._inspection.warnings

    def on(self, board: BoardSource | None) -> Model:
        """The same file, with that board's rounding, rates and firmware."""
        if board is None:
            return self
        from kpuc.api.boards import read_board

        other = copy.copy(self)
        other._board, other._runners = read_board(board, _python_warning), {}
        vars(other).pop("_inspection", None)
        return other

    def save(self, path: PathLike) -> None:
        """Writes the kmodel and its sidecar, both or neither. The model takes the file's name."""
        file = Path(path)
        contents: dict[Path, bytes | str] = {file: self.data}
        # A device such as /dev/null can have nothing beside it.
        if self.sidecar and (file.is_file() or not file.exists()):
            contents[sidecar_path(file)] = self.sidecar.to_json()
        refuse_overwriting(contents, self._record.sources if self._record else ())
        write_files(contents)
        self.name = file.name

    def run(
        self,
        inputs: Source,
        *,
        backend: BackendName = "cpu",
        threads: int | None = None,
        half: bool = False,
        board: BoardSource | None = None,
        progress: Progress | None = None,
    ) -> list[Array]:
        """Simulates the file's bytes. Each output has a first axis over the samples."""
        runner = self.on(board).runner(backend, threads, half)
        return runner.run(inputs, _python_warning, partial(progress or ignore, "Running")).outputs

    def predict(
        self,
        inputs: Source,
        *,
        head: HeadSource | None = None,
        anchors: Anchors | None = None,
        threshold: float | None = None,
        iou: float | None = None,
        labels: ClassNames | None = None,
        backend: BackendName = "cpu",
        threads: int | None = None,
        half: bool = False,
        board: BoardSource | None = None,
        progress: Progress | None = None,
    ) -> list[Result]:
        """Each sample's boxes, mask or best classes. `head` is for a model that was built without one."""
        from kpuc.api.predicting import predictor

        runner, warn = self.on(board).runner(backend, threads, half), _python_warning
        made = predictor(
            runner, head=head, anchors=anchors, threshold=threshold, iou=iou, labels=labels, warn=warn
        )
        return [result for _, _, result in made.stream(inputs, warn, partial(progress or ignore, "Running"))]

    def trace(
        self,
        inputs: Source,
        *,
        until: int | str | None = None,
        backend: BackendName = "cpu",
        half: bool = False,
        board: BoardSource | None = None,
    ) -> Trace:
        """Every layer's result for the first 16 samples. `until` is an index, a tensor or a node."""
        from kpuc.data.reader import Reader

        model = self.on(board)
        runner = model.runner(backend, 1, half)
        device_ms = [time.us / 1000 for time in model._inspection.estimate.layers]
        return runner.trace(Reader(runner.specs).read(inputs), device_ms, until)

    def validate(
        self,
        *,
        firmware: str | None = None,
        board: BoardSource | None = None,
        ram: Size | None = None,
        from_flash: bool = False,
        against: ModelSource | None = None,
        dataset: Source | None = None,
        labels: Labels | None = None,
        min_sqnr: float | None = None,
        mean: Numbers | None = None,
        std: Numbers | None = None,
        bgr: bool = False,
        resize: Resize = "stretch",
        input_shape: InputShapes | None = None,
        output: str | Sequence[str] = (),
        bind: Bindings | None = None,
        backend: BackendName = "cpu",
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> Validation:
        """Checks the file, and with `against` or `dataset` its accuracy. See `kpuc validate`."""
        from kpuc.api.boards import budget, on_board
        from kpuc.api.checking import Validation

        if min_sqnr is not None and against is None:
            raise OptionError("--min-sqnr has nothing to compare with", "Add --against with the float model.")
        if labels is not None and dataset is None:
            raise OptionError("--labels has no samples to label", "Add --dataset PATH.")
        placed = self.on(board)
        profile = placed._firmware(firmware)
        if from_flash:
            profile = profile if firmware or profile.streams_from_flash else MAIXPY
            require_streaming(profile)
        use = replace(self._use, from_flash=True) if from_flash else self._use
        ram_bytes = budget(ram, placed._board, profile)
        result = validate_kmodel(
            self.data, firmware=profile, sidecar=self._sidecar, ram_bytes=ram_bytes, use=use
        )
        unsound = any(problem.severity == "error" for problem in result.file_problems)
        if placed._board and not unsound:
            result = on_board(result, placed._board, self.data, self.sidecar)
        if unsound or (against is None and dataset is None):
            return Validation(**vars(result))

        from kpuc.api.comparing import Comparison
        from kpuc.data.normalisation import read_preprocessing

        accuracy, problems = Comparison(
            against=against,
            dataset=dataset,
            labels=labels,
            min_sqnr=min_sqnr,
            preprocessing=read_preprocessing(mean, std, bgr=bgr, resize=resize)[0],
            input_shape=input_shape,
            output=output,
            bind=bind,
        ).run(placed.runner(backend, threads, False), progress or ignore)
        return Validation(**vars(result), accuracy=accuracy, accuracy_problems=tuple(problems))

    def inspect(self, *, firmware: str | None = None) -> Inspection:
        """All that `kpuc inspect` shows."""
        with _naming(self.name):
            return inspect_kmodel(
                self.data,
                sidecar=self._sidecar,
                firmware=self._firmware(firmware),
                name=self.name,
                ram_bytes=self._record.ram_bytes if self._record and not firmware else "default",
                use=self._use,
                rates=self._board.rates if self._board else PUBLISHED_RATES,
            )

    @cached_property
    def sidecar(self) -> Sidecar | None:
        if isinstance(self._sidecar, KmodelError):
            raise self._sidecar
        if self._sidecar and (problem := sidecar_problem(read_kmodel(self.data), self.data, self._sidecar)):
            raise KmodelError(problem.message, problem.remedy)
        return self._sidecar

    def runner(self, backend: BackendName, threads: int | None, half: bool) -> Runner:
        """Prepared once, since decoding and preparing cost more than a run."""
        from kpuc.api.joined import runner_type
        from kpuc.simulator.rounding import recorded_rounding

        key = backend, threads, half
        if key not in self._runners:
            make = runner_type(self.sidecar)
            runner = make(self.data, self.sidecar, backend=backend, threads=threads, half=half)
            recorded = recorded_rounding(self.sidecar.options if self.sidecar else {})
            runner.simulator = runner.simulator.with_rounding(
                self._board.rounding if self._board else recorded
            )
            self._runners[key] = runner
        return self._runners[key]

    def summary(self) -> str:
        from rich.console import Console

        text = StringIO()
        Console(file=text, width=_SUMMARY_COLUMNS, color_system=None, force_jupyter=False).print(self)
        return "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines())

    def to_json(self) -> dict[str, Any]:
        built = self._record.to_json(self._inspection) if self._record else {}
        head = self.sidecar.head.decoder.to_json() if self.sidecar and self.sidecar.head else None
        return self._inspection.summary_json() | {"head": head} | built

    def __repr__(self) -> str:
        return f"<kpuc.Model {self.name!r}, {len(self.data):,} bytes>"

    def __rich__(self) -> RenderableType:
        from kpuc.api.summary import render_summary

        return render_summary(replace(self._inspection, name=self.name), self.sidecar, self._record)

    def _repr_html_(self) -> str:
        from kpuc.reports.markup import tag
        from kpuc.reports.page import notebook_html

        return str(tag("pre", "\n".join([self.summary(), *self.warnings]))) + notebook_html(self._inspection)

    @cached_property
    def _inspection(self) -> Inspection:
        return self.inspect()

    def _firmware(self, name: str | None) -> Firmware:
        built_for = FIRMWARES[self._sidecar.firmware] if isinstance(self._sidecar, Sidecar) else SDK
        if self._board and not self._record:
            built_for = FIRMWARES[self._board.firmware]
        if self._use.reversed_words and not built_for.streams_from_flash:
            built_for = MAIXPY
        return read_firmware(name) if name else built_for


def load(path: PathLike) -> Model:
    """Anyone's kmodel of version 3 or 4, alone or in a .kfpkg, with its sidecar if there is one."""
    model = read_unchecked(Path(path))
    with _naming(str(path)):
        read_kmodel(model.data)
    return model


def read_unchecked(path: Path) -> Model:
    """Leaves the parsing to a caller that does it anyway, or to which a damaged file is a result."""
    stored = open_kmodel(path)
    return Model(stored.data, stored.sidecar, name=stored.name, was_reversed=stored.was_reversed)


@contextmanager
def _naming(file: str) -> Iterator[None]:
    try:
        yield
    except KmodelError as error:
        raise KmodelError(f"{file}: {error.cause}", error.remedy) from None


def _python_warning(message: str) -> None:
    warnings.warn(message, stacklevel=2)
