"""A stand-in board with one fault, or rounding and rates of its own, and the probe's programs run on it."""

import os
import re
from functools import cache
from unittest import mock

import numpy as np

import kpuc
from kpuc.emitters.kmodel.file import read_kmodel
from kpuc.probing.trials import trials
from kpuc.reports.estimate import estimate
from kpuc.simulator.rounding import EMULATED
from kpuc.simulator.simulate import Simulator
from kpuc.toolchain.firmwares import FIRMWARES
from kpuc.toolchain.latency import PUBLISHED_RATES
from kpuc.toolchain.patterns import Pattern
from kpuc.validation.precedent import find_patterns
from tests.support.stand_in_board import Board, Loaded, flash_of
from tests.support.stand_ins import c_programs, firmware_modules
from tests.support.stand_ins.interpreter import run_script

_CALL_US = 40
# The probe loads the same files on every run.
_loaded = cache(Loaded)


class Hang(KeyboardInterrupt):
    """The user resets the board."""


@cache
def _patterns(data, firmware):
    return frozenset(find_patterns(read_kmodel(data), firmware))


@cache
def _outputs(data, raw, rounding, noise_seed):
    simulator = Simulator(data, "reference", threads=1, rounding=rounding, noise_seed=noise_seed)
    return [out.ravel() for out in simulator.run([np.frombuffer(raw, simulator.inputs[0].dtype)])]


@cache
def _run_us(data, firmware, rates):
    return round(_CALL_US + estimate(_loaded(data).model, firmware, rates).total.us)


class ProbedBoard(Board):
    def __init__(self, flash, firmware, *, fault=None, hangs=False, reshaped=(), **chip):
        """`reshaped` are the files whose input has another shape, which their bytes do not show."""
        super().__init__(flash, heap_bytes=chip.pop("heap_bytes", firmware.budget_bytes), frames=0)
        self.firmware, self.fault, self.hangs, self.reshaped = firmware, fault, hangs, reshaped
        self.rounding, self.rates = chip.pop("rounding", EMULATED), chip.pop("rates", PUBLISHED_RATES)
        self.noise_seed = 1 if chip.pop("destroys_slack", False) else None
        assert not chip

    def compute(self, loaded, raw):
        outputs = _outputs(loaded.data, raw, self.rounding, self.noise_seed)
        reshapes = self.fault is Pattern.OTHER_INPUT_SHAPE and loaded.data in self.reshaped
        if not reshapes and self.fault not in _patterns(loaded.data, self.firmware):
            return outputs
        if self.hangs:
            raise Hang
        return [np.roll(out, 1) for out in outputs]

    def run_us(self, loaded):
        return _run_us(loaded.data, self.firmware, self.rates)


class _Utils(firmware_modules.Utils):
    def __init__(self, board, python_heap_bytes):
        super().__init__(python_heap_bytes)
        self.board = board

    def heap_free(self):
        return self.board.free_bytes


class Probe:
    """One firmware's probe, flashed."""

    def __init__(self, folder, name):
        self.folder, self.firmware = folder, FIRMWARES[name]
        self.flash = flash_of(folder / kpuc.probe(folder, firmware=name).kfpkg)
        self._program = None

    def board(self, **options):
        reshaped = [x.data for x in trials(self.firmware) if x.pattern is Pattern.OTHER_INPUT_SHAPE]
        return ProbedBoard(self.flash, self.firmware, reshaped=reshaped, **options)

    def printed(self, board, first_test=0, **options):
        run = self._run_c if self.firmware.api == "c" else self._run_script
        return run(board, first_test, **options)

    def log(self, **options):
        """As the program asks: after a hang it goes on from the next test."""
        text = self.printed(self.board(**options))
        while "[kpuc done" not in text:
            text += self.printed(self.board(**options), int(re.findall(r"begin (\d+)", text)[-1]) + 1)
        return text

    def read(self, log):
        (self.folder / "probe.log").write_bytes(log if isinstance(log, bytes) else log.encode())
        return kpuc.probe(self.folder / "board.json", read=self.folder / "probe.log")

    def _run_script(self, board, first_test, python_heap_bytes=None):
        source = (self.folder / "probe.py").read_bytes()
        source = source.replace(b"\nFIRST_TEST = 0\n", b"\nFIRST_TEST = %d\n" % first_test)
        heap_bytes = python_heap_bytes or self.firmware.python_heap_bytes
        if self.firmware.api == "maixpy":
            name, module = "Maix", firmware_modules.MaixpyMaix(heap_bytes)
        else:
            name, module = "maix", firmware_modules.CanmvMaix(board, heap_bytes)
        module.constants["utils"] = _Utils(board, heap_bytes)
        with mock.patch.object(firmware_modules, "Loaded", _loaded):
            return run_script(
                source, board, self.firmware, python_heap_bytes=heap_bytes, modules={name: module}
            )

    def _run_c(self, board, first_test):
        """It is compiled once, and takes its first test and its heap from the environment."""
        if self._program is None:
            source = (self.folder / "main.c").read_text()
            first = '#define FIRST_TEST atoi(getenv("FIRST_TEST"))\n'
            (self.folder / "edited.c").write_text(source.replace("#define FIRST_TEST 0\n", first))
            heap = 'static inline size_t get_free_heap_size(void) { return atoi(getenv("FREE_HEAP")); }\n'
            (self.folder / "syscalls.h").write_text(heap)
            self._program = c_programs.compiled(self.folder, "edited.c")
        settings = {"FIRST_TEST": str(first_test), "FREE_HEAP": str(board.free_bytes)}
        with mock.patch.dict(os.environ, settings), mock.patch.object(c_programs, "Loaded", _loaded):
            try:
                return c_programs.run_program(self._program, board)[1]
            except Hang:
                return self._program.with_suffix(".log").read_text()
