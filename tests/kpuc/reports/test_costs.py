import pytest

import kpuc
from kpuc.reports.costs import largest_costs
from tests.support.onnx_nets import Net


def model(width=64, divides=False):
    net = Net()
    x = net.conv(net.input(1, 3, 32, width), 4, name="body")
    return net.model(net.Div(x, net.Add(net.Sigmoid(net.conv(x, 4)), 1.0), name="ratio") if divides else x)


def line(built, title):
    return next(each for each in largest_costs(built.inspect()) if title in each.title)


@pytest.mark.parametrize("options", [{}, {"format": "v4"}, {"firmware": "maixpy", "from_flash": True}])
def test_the_costs_are_the_whole_estimate_largest_first(options):
    built = kpuc.build(model(), **options)
    costs = [each.us for each in largest_costs(built.inspect())]
    assert costs == sorted(costs, reverse=True)
    assert sum(costs) == pytest.approx(1000 * built.estimated_ms, abs=1)


@pytest.mark.parametrize("title", ["upload", "downloads"])
def test_v4_is_blamed_with_the_time_that_v3_takes(title):
    in_v3, in_v4 = (line(kpuc.build(model(24), format=each), title) for each in ("v3", "v4"))
    assert "v4" not in in_v3.why
    assert "v4 is the cause" in in_v4.why
    assert f"would take {in_v3.us / 1000:.3f} ms" in in_v4.why


def test_an_odd_width_is_not_blamed_on_v4():
    assert "no multiple of 8" in line(kpuc.build(model(30), format="v4"), "upload").why


def test_the_summary_names_the_layer_that_needs_v4():
    assert "v3 cannot express layer 'ratio'" in " ".join(kpuc.build(model(divides=True)).summary().split())
    assert "cannot express" not in kpuc.build(model(), format="v4").summary()
