"""What a model expects of its input, and the check that data meets it."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from explainkit.data.graphs import Graphs
from explainkit.errors import ExplainkitError


@dataclass(frozen=True)
class Features:
    """The columns of `x` and `edge_attr`: all categories, or all real values.

    Attributes:
        scheme: "ogb" or "pyg" for molecules in that library's encoding, else "graph".
        node_columns, edge_columns: how many columns there are.
        node_categories, edge_categories: per column, how many categories; empty for real values.
        node_types, edge_types: the labels that the leading one-hot columns stand for, if any.
    """

    scheme: str
    node_columns: int
    edge_columns: int = 0
    node_categories: tuple[int, ...] = ()
    edge_categories: tuple[int, ...] = ()
    node_types: tuple[str, ...] = ()
    edge_types: tuple[str, ...] = ()

    @classmethod
    def of(cls, graphs: Graphs) -> Features:
        """Read the specification off the data."""

        def categories(values: Tensor | None) -> tuple[int, ...]:
            if values is None or values.is_floating_point() or len(values) == 0:
                return ()
            return tuple((values.amax(0) + 1).tolist())

        edge_columns = 0 if graphs.edge_attr is None else graphs.edge_attr.shape[1]
        columns = graphs.x.shape[1], edge_columns
        return cls("graph", *columns, categories(graphs.x), categories(graphs.edge_attr))

    def misfit(self, x: Tensor, edge_attr: Tensor | None) -> str | None:
        """Why a model with these features cannot read the tensors, or None if it can."""
        if problem := _misfit("node", x, self.node_columns, self.node_categories):
            return problem
        if self.edge_columns == 0:
            return None
        if edge_attr is None:
            return f"the model takes {self.edge_columns} edge features and the data has 0"
        return _misfit("edge", edge_attr, self.edge_columns, self.edge_categories)

    def check(self, graphs: Graphs, name: str) -> None:
        if problem := self.misfit(graphs.x, graphs.edge_attr):
            raise ExplainkitError(
                f"{name} does not fit the model: {problem}. "
                "Give --data with the features that the model was trained on."
            )


def _misfit(part: str, values: Tensor, columns: int, categories: tuple[int, ...]) -> str | None:
    if values.shape[1] != columns:
        return (
            f"the model takes {part} features of shape [{part}s, {columns}] "
            f"and the data has [{part}s, {values.shape[1]}]"
        )
    if not categories or len(values) == 0:
        return None
    if values.is_floating_point():
        return f"the model takes integer {part} categories and the data has real values"
    outside = ((values < 0) | (values >= values.new_tensor(categories))).any(0).nonzero()
    if len(outside):
        column = int(outside[0])
        return (
            f"{part} feature {column} takes categories 0 to {categories[column] - 1} and the data "
            f"has {int(values[:, column].min())} to {int(values[:, column].max())}"
        )
    return None


# Written out so that OGB's files load without importing ogb; a test holds them equal to its own.
OGB_FEATURES = Features("ogb", 9, 3, (119, 5, 12, 12, 10, 6, 6, 2, 2), (5, 6, 2))
PYG_FEATURES = Features("pyg", 9, 3, (119, 9, 11, 12, 9, 5, 8, 2, 2), (22, 6, 2))
CHIRALITY_COLUMN = 1
ATOM_COLUMN_NAMES = (
    "element",
    "chirality",
    "degree",
    "charge",
    "hydrogens",
    "radicals",
    "hybridisation",
    "aromatic",
    "in ring",
)


def molecule_scheme(graphs: Graphs) -> Features | None:
    """Whose molecule features these ready-made graphs hold, if their carbon atoms give it away.

    OGB numbers the elements from hydrogen = 0, so its carbon is 5; PyTorch Geometric's is 6.
    """
    x, edge_attr = graphs.x, graphs.edge_attr
    if x.is_floating_point() or x.shape[1] != 9 or edge_attr is None or edge_attr.shape[1] != 3:
        return None
    # Neutral with four neighbours, or aromatic with one hydrogen: nearly always carbon.
    like_carbon = (x[:, 3] == 5) & ((x[:, 2] == 4) | ((x[:, 7] == 1) & (x[:, 4] == 1)))
    ogb, pyg = (int((like_carbon & (x[:, 0] == carbon)).sum()) for carbon in (5, 6))
    if ogb > pyg:
        return OGB_FEATURES
    # Bond type 0 is a single bond to OGB, and is never used by PyTorch Geometric.
    return PYG_FEATURES if pyg > ogb and not (edge_attr[:, 0] == 0).any() else None


def check_scheme(graphs: Graphs, expected: Features | None, name: str) -> None:
    found = molecule_scheme(graphs)
    if found and expected and expected.scheme not in ("graph", found.scheme):
        raise ExplainkitError(
            f"{name} is in the '{found.scheme}' feature scheme and the model takes "
            f"'{expected.scheme}', so every element would be misread. Give SMILES instead."
        )
