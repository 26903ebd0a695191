"""One explanation as a fragment of HTML, for a notebook."""

import numpy as np

from explainkit.data.dataset import Record
from explainkit.explainers.explanation import Explanation
from explainkit.reporting.drawings import draw
from explainkit.reporting.page import templates
from explainkit.reporting.summary import explainer_title


def explanation_html(explanation: Explanation) -> str:
    drawing, panels = None, []
    if attributions := list(explanation.scores.values()):
        edges = max((attribution.edges for attribution in attributions), key=len)
        ends = np.array([edge[:2] for edge in edges], np.int64).reshape(-1, 2).T
        record = explanation.record or Record(explanation.id)
        drawing = draw(record, len(attributions[0].nodes), ends)
    for name, attribution in explanation.scores.items():
        high = float(np.abs(attribution.nodes).max())
        low = -high if attribution.signed else float(attribution.nodes.min())
        zero = 0 if attribution.signed else low
        strengths = (attribution.nodes - zero) / ((high - zero) or 1)
        panel = {"title": explainer_title(name), "signed": attribution.signed, "range": (low, high)}
        panels.append(panel | {"strengths": strengths.round(2).tolist()})
    template = templates().get_template("explanation.html.j2")
    return template.render(explanation=explanation, drawing=drawing, panels=panels)
