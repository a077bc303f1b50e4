"""NNIL, the stack code of v4's `nnil_unary_method`, which runs once for each input float."""

from collections.abc import Iterable
from enum import IntEnum

from construct import Float32l

from kpuc.emitters.kmodel.fields import FieldError
from kpuc.emitters.kmodel.v4 import BinaryOp, UnaryOp
from kpuc.toolchain.chip import NNIL_STACK_DEPTH

_FIRST_UNARY, _FIRST_BINARY = 0x20, 0x40


class Control(IntEnum):
    NOP = 0x00
    DUP = 0x01
    POP = 0x02
    INPUT = 0x03
    ZERO = 0x04
    ONE = 0x05
    CLAMP = 0x80
    RETURN = 0xA0


CONSTANT_OPCODE = 0x06

Instruction = Control | UnaryOp | BinaryOp | float
"""A float pushes itself. Tell the kinds apart with isinstance: members of different enums compare equal."""

_BY_OPCODE: dict[int, Instruction] = (
    {int(control): control for control in Control}
    | {_FIRST_UNARY + op: op for op in UnaryOp}
    | {_FIRST_BINARY + op: op for op in BinaryOp}
)
_POPS_PUSHES = {Control.DUP: (1, 2), Control.POP: (1, 0), Control.CLAMP: (3, 1), Control.RETURN: (1, 0)}


def assemble(instructions: Iterable[Instruction]) -> bytes:
    code = bytearray()
    for instruction in instructions:
        if isinstance(instruction, Control):
            code.append(instruction)
        elif isinstance(instruction, UnaryOp):
            code.append(_FIRST_UNARY + instruction)
        elif isinstance(instruction, BinaryOp):
            code.append(_FIRST_BINARY + instruction)
        else:
            # Runtimes from before mid-2020 trap on an operand that is not 4-aligned.
            code += bytes(3 - len(code) % 4) + bytes([CONSTANT_OPCODE]) + Float32l.build(instruction)
    return bytes(code)


def disassemble(code: bytes) -> tuple[Instruction, ...]:
    """The instructions up to and including the first RETURN, without NOPs. The stack use is checked."""
    instructions: list[Instruction] = []
    position = depth = 0
    while position < len(code):
        opcode = code[position]
        position += 1
        if opcode == CONSTANT_OPCODE and position + 4 <= len(code):
            instruction: Instruction = float(Float32l.parse(code[position : position + 4]))
            position += 4
        elif opcode in _BY_OPCODE:
            instruction = _BY_OPCODE[opcode]
        else:
            raise FieldError(f"its code has the unknown or incomplete instruction {opcode:#04x}")
        if instruction is Control.NOP:
            continue
        pops, pushes = _stack_effect(instruction)
        if depth < pops or depth - pops + pushes > NNIL_STACK_DEPTH:
            raise FieldError(f"its code leaves the stack of {NNIL_STACK_DEPTH} values at byte {position - 1}")
        depth += pushes - pops
        instructions.append(instruction)
        if instruction is Control.RETURN:
            return tuple(instructions)
    raise FieldError("its code never returns a value")


def _stack_effect(instruction: Instruction) -> tuple[int, int]:
    if isinstance(instruction, Control):
        return _POPS_PUSHES.get(instruction, (0, 1))
    if isinstance(instruction, UnaryOp):
        return 1, 1
    return (2, 1) if isinstance(instruction, BinaryOp) else (0, 1)
