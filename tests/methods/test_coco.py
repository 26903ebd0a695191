import math

import pytest
import torch
from pytest import approx

from explainkit.methods.base import Output
from tests.helpers import make_method, step, toy_graphs


class FirstColumn(torch.nn.Module):
    def forward(self, h):
        return h[:, :1]


def coco(kind="binary", **settings):
    method = make_method("coco", kind, **settings)
    method.predictor.network = FirstColumn()
    return method


def softplus(value):
    return math.log1p(math.exp(value))


RATIONALE, REST = torch.tensor([[1.0, 0], [0, 1]]), torch.tensor([[2.0, 0], [0, 3]])


@pytest.mark.parametrize(("sampling", "own"), [("diverse", 1 / (1 + math.e)), ("random", 0.5)])
def test_mixture_loss_by_hand(sampling, own):
    """The cosines are 1 with a graph's own rest and 0 with the other's, whose weight is larger."""
    first = own * softplus(-3) + (1 - own) * softplus(-1)
    second = own * softplus(0) + (1 - own) * softplus(2)
    method = coco(mixture_sampling=sampling)
    found = method.mixture_loss(RATIONALE, REST, torch.tensor([[1.0], [0]]))
    assert float(found) == approx((first + second) / 2)
    assert float(method.mixture_loss(RATIONALE, REST, torch.tensor([[1], [math.nan]]))) == approx(
        first
    )


@pytest.mark.parametrize(
    ("kind", "y", "margins"),
    [
        ("binary", [1, 0], [1 - 0, -(0 - 2)]),
        ("binary", [1, math.nan], [1]),
        ("regression", [1, 5], [0 - -1, -5 - -3]),
    ],
)
def test_partial_order_loss_by_hand(kind, y, margins):
    """The window keeps only the easier rest, which is the other graph's."""
    method = coco(kind, window_low=0, window_high=50)
    out = Output(torch.zeros(1), rationale=RATIONALE)
    found = method.order_loss(out, REST, torch.tensor(y, dtype=torch.float)[:, None])
    assert float(found) == approx(sum(softplus(-m) for m in margins) / len(margins))


def test_the_window_hardens_linearly_and_never_empties():
    torch.manual_seed(0)
    angles = torch.linspace(3, 0, 10)
    rest = torch.stack([angles.cos(), angles.sin()], 1)
    method = coco(epochs=4)
    for epoch, window in ((0, range(1, 9)), (2, range(5, 9)), (4, [8])):
        method.start_epoch(epoch)
        rivals = method.hard_rivals(RATIONALE[:1].expand(300, 2), rest)
        assert set(rivals.tolist()) == set(window)


def test_random_sampling_leaves_the_window():
    torch.manual_seed(0)
    method, y = coco(order_sampling="random", window_low=0, window_high=50), torch.ones(2, 1)
    out = Output(torch.zeros(1), rationale=RATIONALE)
    assert len({round(float(method.order_loss(out, REST, y)), 4) for _ in range(40)}) == 4


def test_each_rationale_meets_k_distinct_rests():
    partners = coco(mixture_samples=4).sample_partners(torch.zeros(9, 2))
    assert [len(set(row)) for row in partners.tolist()] == [4] * 9


def test_equation_13_weighs_the_terms_and_has_no_size_penalty():
    graphs = toy_graphs(6)
    unit = step(make_method("coco", mixture_weight=1), graphs)[2]
    paper = step(make_method("coco", order_weight=2), graphs)[2]
    ratios = {name: float(paper[name] / unit[name]) for name in paper}
    assert ratios == approx({"prediction": 1, "mixture": 0.3, "partial_order": 2})
