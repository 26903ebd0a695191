"""The subgraphs that recur in a model's explanations, class by class."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import networkx as nx
import numpy as np
import torch

from explainkit.data.dataset import Record
from explainkit.data.graphs import Graphs
from explainkit.inference.analysis import Analysis
from explainkit.metrics.faithfulness import Deletion
from explainkit.metrics.intervals import mean
from explainkit.reporting.drawings import draw

_PER_CLASS = 4
_FEWEST_EXAMPLES = 2
_LARGEST_PATTERN = 24
_NOTABLE_DROP, _TYPICAL_SHARE = 0.05, 0.25
_LEAST_ENRICHMENT, _NOTABLE_ENRICHMENT = 0.9, 2.0


@dataclass
class _Pattern:
    """`places` holds, per graph, the nodes of each occurrence in its explanation."""

    shape: Any
    smarts: str | None
    places: dict[int, list[list[int]]] = field(default_factory=lambda: defaultdict(list))


def recurring_patterns(
    analysis: Analysis, deletion: Deletion, subgraphs: list[list[int]]
) -> list[dict[str, Any]]:
    """Per predicted class, the commonest connected pieces of the graphs' `subgraphs`."""
    graphs, records = deletion.graphs, analysis.ordered.records
    molecules = [_molecule(records[i], size) for i, size in enumerate(graphs.sizes.tolist())]
    patterns = _collect(analysis, subgraphs, molecules)
    classes, titles = _classes(analysis, len(graphs))
    result = []
    for code, title in titles.items():
        members = classes == code
        ranked = sorted(patterns, key=lambda p: (-members[list(p.places)].sum(), -len(p.shape)))
        described = [
            _describe(pattern, members, deletion, records, molecules)
            for pattern in ranked[: 2 * _PER_CLASS]
            if members[list(pattern.places)].sum() >= _FEWEST_EXAMPLES
        ]
        notable = [entry for entry in described if _is_notable(entry, int(members.sum()))]
        if members.any():
            result.append(
                {"class": title, "graphs": int(members.sum()), "patterns": notable[:_PER_CLASS]}
            )
    return result


def _is_notable(entry: dict[str, Any], graphs: int) -> bool:
    """A pattern must favour its class, and either move the prediction or be typical of it."""
    enrichment = 1 if entry["enrichment"] is None else entry["enrichment"]
    typical = enrichment >= _NOTABLE_ENRICHMENT and entry["count"] >= _TYPICAL_SHARE * graphs
    return bool(
        typical or (enrichment >= _LEAST_ENRICHMENT and (entry["drop"] or 0) >= _NOTABLE_DROP)
    )


def _classes(analysis: Analysis, count: int) -> tuple[np.ndarray, dict[int, str]]:
    task, column = analysis.runner.model.task, analysis.runner.column
    if task.kind == "regression":
        values = analysis.out[analysis.order[:count], column].numpy()
        return (values > np.median(values)).astype(int), {
            1: "above the median",
            0: "below the median",
        }
    names = dict(enumerate(map(str, task.classes[column])))
    return analysis.predicted[:count].numpy(), dict(
        reversed(names.items())
    ) if task.is_binary else names


def _molecule(record: Record, atoms: int) -> Any:
    if not record.smiles:
        return None
    from explainkit.data.molecules import molecule_of

    return molecule_of(record, atoms)


def _collect(
    analysis: Analysis, subgraphs: list[list[int]], molecules: list[Any]
) -> list[_Pattern]:
    graphs, types = analysis.ordered.graphs, analysis.dataset.features.node_types
    buckets: dict[str, list[_Pattern]] = defaultdict(list)
    for i, nodes in enumerate(subgraphs):
        graph = graphs.take([i])
        chosen = nx.Graph()
        for node in nodes:
            chosen.add_node(
                node, type=types[int(graph.x[node, : len(types)].argmax())] if types else ""
            )
        chosen.add_edges_from(
            (u, v) for u, v in graph.pairs.ends.T.tolist() if u != v and u in chosen and v in chosen
        )
        for component in map(sorted, nx.connected_components(chosen)):
            if len(component) > _LARGEST_PATTERN:
                continue
            shape = chosen.subgraph(component)
            smarts = _fragment(molecules[i], component) if molecules[i] else None
            bucket = buckets[
                smarts or str(sorted((shape.degree[v], t) for v, t in shape.nodes("type")))
            ]
            same = (p for p in bucket if smarts or nx.is_isomorphic(p.shape, shape, dict.__eq__))
            if (pattern := next(same, None)) is None:
                bucket.append(pattern := _Pattern(shape, smarts))
            pattern.places[i].append(component)
    return [pattern for bucket in buckets.values() for pattern in bucket]


def _fragment(molecule: Any, atoms: list[int]) -> str:
    """Canonical SMARTS for just the atoms' elements, charges, aromaticity and bonds."""
    from rdkit import Chem

    fragment = Chem.RWMol()
    for atom in map(molecule.GetAtomWithIdx, atoms):
        bare = Chem.Atom(atom.GetAtomicNum())
        bare.SetIsAromatic(atom.GetIsAromatic())
        bare.SetFormalCharge(atom.GetFormalCharge())
        bare.SetNoImplicit(True)
        fragment.AddAtom(bare)
    for bond in molecule.GetBonds():
        u, v = bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()
        if u in atoms and v in atoms:
            count = fragment.AddBond(atoms.index(u), atoms.index(v), bond.GetBondType())
            fragment.GetBondWithIdx(count - 1).SetIsAromatic(bond.GetIsAromatic())
    fragment.UpdatePropertyCache(strict=False)
    return re.sub(r"\[(Cl|Br|[BCNOPSFIbcnops])\]", r"\1", Chem.MolToSmiles(fragment))


def _describe(
    pattern: _Pattern,
    members: np.ndarray,
    deletion: Deletion,
    records: list[Record],
    molecules: list[Any],
) -> dict[str, Any]:
    graphs = deletion.graphs
    examples = [i for i in pattern.places if members[i]]
    holds = np.isin(np.arange(len(members)), list(pattern.places))
    if pattern.smarts:
        from rdkit import Chem

        if (query := Chem.MolFromSmarts(pattern.smarts)) is not None:
            holds |= np.array([bool(m and m.HasSubstructMatch(query)) for m in molecules])
    # Half a graph is added to each count, so that an absent pattern gives a finite ratio.
    inside, outside = ((holds[part].sum() + 0.5) / (part.sum() + 1) for part in (members, ~members))

    own = deletion.take(examples)
    keep = torch.ones(own.graphs.num_nodes, dtype=torch.bool, device="cpu")
    for first, i in zip(own.graphs.node_ptr.tolist(), examples, strict=False):
        keep[[first + node for place in pattern.places[i] for node in place]] = False
    return {
        "smarts": pattern.smarts,
        "name": pattern.smarts or _shape_name(pattern.shape),
        "nodes": len(pattern.shape),
        "edges": pattern.shape.number_of_edges(),
        "count": len(examples),
        "share_in_class": float(holds[members].mean()),
        "share_elsewhere": float(holds[~members].mean()) if (~members).any() else None,
        "enrichment": float(inside / outside) if (~members).any() else None,
        "drop": mean(own.drop(keep)),
        "value_change": own.value_change(keep),
        "examples": examples,
        **_picture(pattern, min(examples, key=lambda i: int(graphs.sizes[i])), graphs, records),
    }


def _picture(pattern: _Pattern, host: int, graphs: Graphs, records: list[Record]) -> dict[str, Any]:
    """A fragment is marked on a whole molecule, where half a ring still makes chemical sense."""
    if pattern.smarts:
        graph = graphs.take([host])
        drawing = draw(records[host], graph.num_nodes, graph.pairs.ends.numpy())
        return {"drawing": drawing, "marked": pattern.places[host][0]}
    shape = nx.convert_node_labels_to_integers(pattern.shape)
    names = [kind for _, kind in shape.nodes("type")]
    record = Record("", node_names=names if any(names) else None)
    drawing = draw(record, len(shape), np.array(shape.edges, np.int64).reshape(-1, 2).T)
    return {"drawing": drawing | {"radius": 16}, "marked": list(shape)}


def _shape_name(shape: Any) -> str:
    nodes, edges = len(shape), shape.number_of_edges()
    most = max(degree for _, degree in shape.degree)
    if nodes <= 2:
        name = ("a single node", "one edge")[nodes - 1]
    elif most == 2:
        name = f"a {'ring' if edges == nodes else 'chain'} of {nodes} nodes"
    else:
        name = f"a shape of {nodes} nodes and {edges} edges"
    types = sorted(kind for _, kind in shape.nodes("type") if kind)
    return f"{name} (types {', '.join(types)})" if types and nodes <= 6 else name
