"""Reads a model for a build: its graph, and with it the head and the names of the classes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from kpuc.api.graphs import Bindings, InputShapes, ModelSource, read_graph, read_with_head
from kpuc.api.labelling import ClassNames, head_labels, read_labels
from kpuc.api.options import Warn
from kpuc.heads.fitting import fitted
from kpuc.heads.head import AUTO, KINDS, Head
from kpuc.heads.importing import Imported
from kpuc.toolchain.errors import DataError, UserError
from kpuc.toolchain.importer.problems import NodesRefused
from kpuc.toolchain.ir.graph import Graph


@dataclass(frozen=True)
class ModelReader:
    model: ModelSource
    head: Head | None
    output: str | Sequence[str]
    bind: Bindings | None

    def graph(self, shapes: InputShapes | None) -> Graph:
        if self.head is None:
            return read_graph(self.model, shapes, self.output, self.bind)
        return read_with_head(self.model, self.head, shapes, self.output, self.bind).graph

    def read(
        self, shapes: InputShapes | None, labels: ClassNames | None, warn: Warn
    ) -> tuple[Graph, Head | None, tuple[str, ...]]:
        if self.head:
            imported = read_with_head(self.model, self.head, shapes, self.output, self.bind)
            return imported.graph, imported.head, _class_names(imported, labels, warn)
        try:
            graph = self.graph(shapes)
        except NodesRefused as refusal:
            with suppress(UserError):
                found = read_with_head(self.model, KINDS[AUTO], shapes, self.output, self.bind)
                kind = fitted(found.graph, found.head).formulas.kind
                refusal.remedy += (
                    f"\nOr add --head {kind}, which cuts it off, and decodes here and on the board."
                )
            raise
        return graph, None, read_labels(labels, [x.shape for x in graph.outputs], warn)


def _class_names(imported: Imported, labels: ClassNames | None, warn: Warn) -> tuple[str, ...]:
    """From the flag, the head's file or the model's metadata."""
    cut = fitted(imported.graph, imported.head)
    for remark in cut.remarks:
        warn(remark)
    if labels is not None or imported.head.labels:
        return head_labels(imported.head.labels if labels is None else labels, cut.formulas, warn)
    try:
        return head_labels(imported.names or None, cut.formulas, warn)
    except DataError as error:
        warn(f"The class names in the model's metadata were left out: {error.cause}.")
        return ()
