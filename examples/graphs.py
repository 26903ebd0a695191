"""From networkx graphs without features to a verdict on the explainers and a report."""

import networkx as nx

import explainkit


def tree_with(shape: str, seed: int) -> nx.Graph:
    """A random tree with a triangle or a square attached, whose nodes are the truth."""
    ring = nx.cycle_graph(3 if shape == "triangle" else 4)
    nx.set_node_attributes(ring, 1, "truth")
    graph = nx.disjoint_union(nx.random_labeled_tree(15, seed=seed), ring)
    graph.add_edge(0, 15)
    graph.graph = {"id": f"tree{seed}", "label": shape}
    return graph


graphs = [tree_with(("triangle", "square")[seed % 2], seed) for seed in range(400)]
model = explainkit.train("coco", graphs, task="multiclass", epochs=12)

figures = explainkit.evaluate(model)
print("accuracy:", figures["prediction"]["accuracy"])
print("rationale ROC-AUC:", round(figures["explainers"]["rationale"]["node_auc"], 2))
print(figures["verdict"]["summary"])

explainkit.report(model, out="graphs.html")
