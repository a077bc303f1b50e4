"""Takes the cheapest graph out of an e-graph.

Each class is two nodes of the search: its value in main memory, and in the KPU's. A form is an option
for each processor that can run it, and a transfer is an option for each direction.
"""

from dataclasses import replace

from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Conv, Input
from kpuc.toolchain.lowering.quotes import Quotes
from kpuc.toolchain.rewrites.egraph.egraph import EGraph
from kpuc.toolchain.rewrites.egraph.search import Option, improve
from kpuc.toolchain.rewrites.labels import labelled

_CPU, _KPU = 0, 1


def extract(egraph: EGraph, graph: Graph, quotes: Quotes) -> Graph:
    """`graph` is what the e-graph began as. It is returned unless another form is cheaper."""
    problem = _Problem(egraph, quotes)
    roots = [problem.node(egraph.value_of(output), _CPU) for output in graph.outputs]
    start = problem.as_written()
    written = {problem.forms.get(option) for option in start.values()}
    leads = [option for option, form in problem.forms.items() if form not in written]
    chosen = improve(problem.options, start, roots, leads)
    if all(problem.forms[option] in written for option in chosen.values() if option in problem.forms):
        return graph
    originals = {problem.node(egraph.value_of(layer), _CPU): layer for layer in graph.layers}
    layers = _built(chosen, roots, problem.forms, originals)
    return replace(graph, outputs=tuple(layers[root] for root in roots))


class _Problem:
    def __init__(self, egraph: EGraph, quotes: Quotes) -> None:
        self._numbers = {value: n for n, value in enumerate(dict.fromkeys(value for value, _ in egraph))}
        self.options: list[list[Option]] = [[] for _ in range(2 * len(self._numbers))]
        self.forms: dict[Option, Layer] = {}
        self._transfers: dict[int, Option] = {}
        for value, form in egraph:
            if value in form.inputs:
                continue
            for place, us in ((_CPU, quotes.on_cpu(form)), (_KPU, quotes.on_kpu(form))):
                if us is not None:
                    self.forms[self._add(value, place, us, [self.node(x, place) for x in form.inputs])] = form
        for value in self._numbers if quotes.target.quantized else ():
            download = self._add(value, _CPU, quotes.download(value), [self.node(value, _KPU)])
            upload = self._add(value, _KPU, quotes.upload(value), [self.node(value, _CPU)])
            self._transfers |= {download.node: download, upload.node: upload}

    def node(self, value: Layer, place: int) -> int:
        return 2 * self._numbers[value] + place

    def as_written(self) -> dict[int, Option]:
        """Each class in its oldest form: on the KPU for a Conv, and for what can stay there after one."""
        start = dict(self._transfers)
        for value in self._numbers:
            on_cpu, on_kpu = self.options[self.node(value, _CPU)][0], self.options[self.node(value, _KPU)]
            form = self.forms[on_cpu]
            stays = bool(on_kpu) and self.forms.get(on_kpu[0]) is form
            if stays and not isinstance(form, Conv):
                stays = all(start[node] in self.forms for node in on_kpu[0].needs)
            option = on_kpu[0] if stays else on_cpu
            start[option.node] = option
        return start

    def _add(self, value: Layer, place: int, us: float, needs: list[int]) -> Option:
        option = Option(self.node(value, place), us, tuple(needs))
        self.options[option.node].append(option)
        return option


def _built(
    chosen: dict[int, Option], roots: list[int], forms: dict[Option, Layer], originals: dict[int, Layer]
) -> dict[int, Layer]:
    layers: dict[int, Layer] = {}
    stack = list(roots)
    while stack:
        option = chosen[node := stack.pop()]
        if node in layers:
            continue
        if waiting := [needed for needed in option.needs if needed not in layers]:
            stack += [node, *waiting]
            continue
        operands = [layers[needed] for needed in option.needs]
        if (form := forms.get(option)) is None:
            layers[node] = operands[0]
        elif isinstance(form, Input):
            layers[node] = form
        else:
            original = originals.get(node - node % 2)
            origin = form.origin or next((x.origin for x in (original, *operands) if x and x.origin), ())
            layers[node] = labelled(form.with_inputs(operands), origin, original.tensor if original else "")
    return layers
