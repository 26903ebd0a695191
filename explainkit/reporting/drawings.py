"""Drawings as data: each graph is laid out once, and every panel colours that one drawing."""

import math
import re
from typing import Any

import numpy as np

from explainkit.data.dataset import Record
from explainkit.reporting.layout import graph_layout

Drawing = dict[str, Any]
WIDTH, HEIGHT = 400, 300
_MARGIN = 18
_LONGEST_BOND = 42


def draw(record: Record, count: int, ends: np.ndarray, focus: np.ndarray | None = None) -> Drawing:
    """`x` and `y` per node, `edges` as two lists of ends, and a node `radius`.

    A molecule adds RDKit's depiction, as one SVG path of `lines` and one of `glyphs`.
    """
    drawing = _molecule(record, count) if record.smiles else None
    if drawing is None:
        own = record.positions
        positions = _fitted(graph_layout(count, ends, focus) if own is None else own * [1, -1])
        radius = float(np.clip(48 / np.sqrt(count), 2.2, 13))
        drawing = _coordinates(positions) | {"radius": round(radius, 1), "names": record.node_names}
    return drawing | {"edges": ends.tolist(), "box": _box(drawing)}


def _box(drawing: Drawing) -> list[int]:
    """The left, top, width and height of the inked part of the canvas."""
    pad = round(2 * drawing["radius"]) + 8 if "lines" in drawing else _MARGIN
    (left, right), (top, bottom) = ((min(drawing[k]) - pad, max(drawing[k]) + pad) for k in "xy")
    return [left, top, right - left, bottom - top]


def _fitted(positions: np.ndarray) -> np.ndarray:
    low, high = positions.min(0), positions.max(0)
    room = np.array([WIDTH, HEIGHT]) - 2 * _MARGIN
    scale = (room / np.maximum(high - low, 1e-9)).min()
    return np.asarray((positions - (low + high) / 2) * scale + [WIDTH / 2, HEIGHT / 2])


def _coordinates(positions: np.ndarray) -> Drawing:
    x, y = positions.round().astype(int).T.tolist()
    return {"x": x, "y": y}


def _molecule(record: Record, count: int) -> Drawing | None:
    from rdkit import rdBase
    from rdkit.Chem import rdDepictor
    from rdkit.Chem.Draw import rdMolDraw2D

    from explainkit.data.molecules import molecule_of

    if (molecule := molecule_of(record, count)) is None:
        return None
    canvas = rdMolDraw2D.MolDraw2DSVG(WIDTH, HEIGHT)
    options = canvas.drawOptions()
    # One ink: colour is kept for the scores.
    options.useBWAtomPalette()
    options.clearBackground, options.padding, options.fixedBondLength = (
        False,
        0.06,
        _LONGEST_BOND / 1.5,
    )
    options.minFontSize, options.baseFontSize, options.prepareMolsBeforeDrawing = 7, 0.75, False
    try:
        with rdBase.BlockLogs():
            rdDepictor.Compute2DCoords(molecule)
            prepared = rdMolDraw2D.PrepareMolForDrawing(molecule, addChiralHs=False)
            canvas.DrawMolecule(prepared)
    except (ValueError, RuntimeError):
        return None
    canvas.FinishDrawing()
    positions = np.array([tuple(canvas.GetDrawCoords(i)) for i in range(count)])
    paths: dict[str, list[str]] = {"lines": [], "glyphs": []}
    for outline, rest in re.findall(r"<path[^>]*? d='([^']*)'([^>]*)>", canvas.GetDrawingText()):
        paths["lines" if "fill:none" in rest else "glyphs"].append(outline)
    bonds = [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in molecule.GetBonds()]
    lengths = [math.dist(positions[u], positions[v]) for u, v in bonds] or [_LONGEST_BOND]
    return {
        **_coordinates(positions),
        **{kind: _compact(" ".join(parts)) for kind, parts in paths.items()},
        "radius": round(0.42 * float(np.median(lengths)), 1),
        "names": [atom.GetSymbol() for atom in molecule.GetAtoms()],
    }


def _compact(path: str) -> str:
    return re.sub(r" ?([A-Za-z]) ?", r"\1", re.sub(r"[\s,]+", " ", path))
