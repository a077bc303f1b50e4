"""Many equal forms of one graph, stored once: classes of layers that have the same value."""

from collections.abc import Hashable, Iterator

from kpuc.toolchain.ir.arrays import Array, Shape
from kpuc.toolchain.ir.graph import Graph, upstream
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.rewrites.signature import signature


class EClass(Layer):
    """Stands for a class. A *form* of it is an ordinary layer whose operands are Values."""

    dims: Shape

    def derive_shape(self) -> Shape:
        return self.dims

    def compute(self, *inputs: Array) -> Array:
        raise AssertionError("a class has no value until a form is chosen")


class EGraph:
    def __init__(self, graph: Graph) -> None:
        self._forms: dict[Layer, list[Layer]] = {}
        self._merged_into: dict[Layer, Layer] = {}
        self._classes: dict[Hashable, Layer] = {}
        # Every form with the class it was made in, oldest first, so operands come before their readers.
        self._entries: list[tuple[Layer, Hashable, Layer]] = []
        self._values: dict[Layer, Layer] = {}
        for layer in graph.layers:
            self._values[layer] = self._intern(layer.with_inputs([self._values[x] for x in layer.inputs]))

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[tuple[Layer, Layer]]:
        """Each class with each of its forms, oldest first."""
        return ((self.find(value), form) for form, _, value in self._entries)

    def value_of(self, layer: Layer) -> Layer:
        """The class of one of the original graph's layers."""
        return self.find(self._values[layer])

    def forms(self, value: Layer) -> list[Layer]:
        return self._forms[value]

    def find(self, value: Layer) -> Layer:
        while value in self._merged_into:
            parent = self._merged_into[value]
            self._merged_into[value] = self._merged_into.get(parent, parent)
            value = parent
        return value

    def equate(self, value: Layer, expression: Layer) -> bool:
        """Record that layers built on EClasses equal `value`. Returns whether that is news."""
        if expression.shape != value.shape:
            raise AssertionError(f"{expression!r} cannot equal {value!r}")
        added: dict[Layer, Layer] = {}
        for layer in upstream([expression]):
            operands = [added[x] for x in layer.inputs]
            added[layer] = (
                self.find(layer) if isinstance(layer, EClass) else self._intern(layer.with_inputs(operands))
            )
        return self._merge(value, added[expression])

    def rebuild(self) -> None:
        """Merge the classes whose forms have become the same. `forms` is current only after this."""
        entries, self._entries, self._classes = self._entries, [], {}
        for form, operation, value in entries:
            key = operation, tuple(map(self.find, form.inputs))
            if key in self._classes:
                self._merge(self._classes[key], value)
            else:
                self._classes[key] = value
                self._entries.append((form, operation, value))
        self._entries = [
            (form.with_inputs([self.find(x) for x in form.inputs]), operation, self.find(value))
            for form, operation, value in self._entries
        ]
        self._forms = {}
        for form, _, value in self._entries:
            self._forms.setdefault(value, []).append(form)

    def _intern(self, form: Layer) -> Layer:
        operation = signature(form)
        if (key := (operation, form.inputs)) not in self._classes:
            self._classes[key] = value = EClass(dims=form.shape)
            self._entries.append((form, operation, value))
            self._forms[value] = [form]
        return self.find(self._classes[key])

    def _merge(self, kept: Layer, other: Layer) -> bool:
        kept, other = self.find(kept), self.find(other)
        if kept is not other:
            self._merged_into[other] = kept
        return kept is not other
