"""The two explainers that search for nothing: the model's own rationale, and chance."""

from explainkit.data.graphs import Graphs
from explainkit.explainers.base import Explainer, Run, Scores, Target
from explainkit.explainers.noise import node_noise, pair_noise
from explainkit.models.base import Model


def rationale(model: Model, graphs: Graphs, target: Target, run: Run) -> Scores:
    return Scores(*model.rationale(graphs))


def random(model: Model, graphs: Graphs, target: Target, run: Run) -> Scores:
    return Scores(node_noise(graphs, run.seed), pair_noise(graphs, run.seed))


RATIONALE = Explainer(rationale, signed=False)
RANDOM = Explainer(random, signed=False, stochastic=True)
