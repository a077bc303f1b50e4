"""What stops a model from being imported, and the one message that lists all of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from kpuc.toolchain.errors import ModelError
from kpuc.toolchain.ir.cuts import output_flags

EXPORT_AGAIN = "The file is not a valid model. Export the model again."
GIVE_FLOAT_MODEL = "Give kpuc the float model: it quantizes by itself."
_NODES_NAMED = 5


class Refusal(ModelError):
    """Something that cannot be imported. Whoever catches it knows the node."""

    def __init__(self, cause: str, remedy: str = EXPORT_AGAIN) -> None:
        super().__init__(cause, remedy)


class Unsupported(Refusal):
    """A sound step that the chip's runtimes cannot express, so that cutting the graph before it helps."""


class NotConstant(Unsupported):
    def __init__(self, tensor: str, cause: str = "", remedy: str = "") -> None:
        super().__init__(
            cause or f"its input '{tensor}' is only known at run time, but has to be a constant",
            remedy or "Export the model with a fixed value there.",
        )
        self.tensor = tensor


@dataclass(frozen=True, kw_only=True)
class Problem:
    node: str
    operator: str
    cause: str
    remedy: str
    inputs_to_bind: tuple[str, ...] = ()
    """The model's inputs which, made constant, would remove the problem."""


class NodesRefused(ModelError):
    """`cut` names the tensors at which the model can be cut to leave all the problems out."""

    def __init__(self, model_name: str, problems: Sequence[Problem], cut: Sequence[str]) -> None:
        self.problems, self.cut = tuple(problems), tuple(cut)
        alike: dict[tuple[str, str, str], list[str]] = {}
        for problem in problems:
            alike.setdefault((problem.operator, problem.cause, problem.remedy), []).append(problem.node)
        lines = [f"{model_name} cannot be compiled:"]
        for (operator, cause, remedy), nodes in alike.items():
            lines.append(f"- {_node_list(nodes)} ({operator}): {cause}.")
            if len(alike) > 1:
                lines.append(f"  {remedy}")
        remedy = problems[0].remedy if len(alike) == 1 else "Mend each of these."
        if cut:
            flags = output_flags(cut)
            remedy += f"\nTo compile all that comes before, and do the rest in your firmware, add: {flags}"
        super().__init__("\n".join(lines), remedy)


def _node_list(nodes: Sequence[str]) -> str:
    text = ", ".join(f"'{name}'" for name in nodes[:_NODES_NAMED])
    if len(nodes) > _NODES_NAMED:
        text += f" and {len(nodes) - _NODES_NAMED:,} more"
    return f"nodes {text}" if len(nodes) > 1 else f"node {text}"
