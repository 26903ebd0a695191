"""Captum's Grad-CAM on the last node representation (Pope et al. 2019)."""

from typing import Any

from captum.attr import LayerGradCam
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from explainkit.data.graphs import Graphs
from explainkit.explainers.base import Explainer, Objective, Run, Scores, Target
from explainkit.models.base import Model, NotApplicable
from explainkit.models.hooks import intercepting, last_node_layer


def gradcam(model: Model, graphs: Graphs, target: Target, run: Run) -> Scores:
    """sum_c a_c H_vc, where a_c is the mean of df/dH_vc over the graph's nodes; no final ReLU."""
    objective = Objective(model, graphs, target)
    if (found := last_node_layer(model, graphs, objective.h)) is None:
        raise NotApplicable("the model has no message-passing layer whose output can be read")
    graph = graphs.graph_of_node
    place = graphs.membership.columns - graphs.node_ptr[graph]
    probe = nn.Identity()

    def through_probe(h: Tensor) -> Tensor:
        # Captum expects an image: [graphs, channels, positions].
        image = pad_sequence(list(h.split(graphs.sizes.tolist())), batch_first=True)
        probed: Tensor = probe(image.transpose(1, 2))
        return probed[graph, :, place]

    def forward(h: Tensor) -> Any:
        with intercepting(*found, through_probe):
            return objective(h)

    cam = LayerGradCam(forward, probe).attribute(objective.inputs()[0]).detach()
    # Captum averaged over the padding too.
    nodes = cam[graph, 0, place] * cam.shape[2] / graphs.sizes[graph]
    return Scores(nodes, nodes[graphs.pairs.ends].mean(0))


GRADCAM = Explainer(gradcam, signed=True)
