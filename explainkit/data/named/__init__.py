"""The data sets that have a name. Importing this module does not import PyTorch."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from explainkit.registry import Registry

if TYPE_CHECKING:
    from explainkit.data.dataset import Dataset

_OGB = {
    "molhiv": "41,127 molecules; inhibition of HIV replication",
    "moltoxcast": "8,576 molecules; 617 toxicology assays, with missing labels",
    "molbbbp": "2,039 molecules; passage through the blood-brain barrier",
    "molbace": "1,513 molecules; inhibition of beta-secretase 1",
    "molsider": "1,427 drugs; 27 classes of side effect",
    "moltox21": "7,831 molecules; 12 toxicity assays, with missing labels",
    "molesol": "1,128 molecules; solubility in water (regression)",
    "molfreesolv": "642 molecules; hydration free energy (regression)",
    "mollipo": "4,200 molecules; lipophilicity (regression)",
}

# A loader's parameters are the options that it takes; `name` and `data_dir` are filled in.
DATASETS: "Registry[Callable[..., Dataset]]" = Registry(
    "data set",
    __name__,
    {
        "spmotif": ("spmotif:load", "Generated graphs whose base is a shortcut to their motif"),
        "nci": ("nci:load", "RDKit's NCI molecules, labelled by a SMARTS pattern; no download"),
        "mnist75sp": (
            "mnist75sp:load",
            "MNIST digits as superpixel graphs, with noisy test graphs",
        ),
        **{name: ("ogb:load", f"OGB: {summary}") for name, summary in _OGB.items()},
    },
)


def benchmark_name(text: str) -> str | None:
    """The registered name for a spelling such as ogbg-molhiv or MNIST-75sp."""
    return {_bare(name): name for name in DATASETS.names()}.get(_bare(text))


def _bare(spelling: str) -> str:
    return spelling.lower().replace("-", "").replace("_", "").removeprefix("ogbg")
