"""The values that the two presets give to the settings that all methods share."""

from dataclasses import dataclass
from typing import Any

PRESETS = ("tuned", "paper")
# So many labels can feed a virtual node, and so many molecules a larger model too.
_PLENTY = 20_000


@dataclass(frozen=True)
class Setting:
    """What a preset may depend on.

    Attributes:
        preset: "tuned" or "paper".
        domain: "graphs", "molecules" or "images".
        dataset: the name of a benchmark, or "" for the user's own data.
        train_graphs: the size of the training split.
        positive_share: of its labels, in a binary task.
        regression: whether the labels are quantities.
        tasks: how many labels a graph has.
    """

    preset: str
    domain: str
    dataset: str
    train_graphs: int
    positive_share: float = 0.0
    regression: bool = False
    tasks: int = 1

    @property
    def tuned(self) -> bool:
        return self.preset == "tuned"

    @property
    def many_labels(self) -> bool:
        """Whether this is the tuned preset for a large screen or panel of molecule classes."""
        classes = self.domain == "molecules" and not self.regression
        return self.tuned and classes and self.train_graphs * self.tasks >= _PLENTY

    def pick(self, graphs: Any, images: Any, molecules: Any) -> Any:
        """The value for this kind of data."""
        return {"graphs": graphs, "images": images, "molecules": molecules}[self.domain]


def shared_values(setting: Setting) -> dict[str, Any]:
    if not setting.tuned:
        return _c2r_protocol(setting)
    screen = setting.many_labels and setting.train_graphs >= _PLENTY
    return _tuned(setting) | (_for_screens(setting) if screen else {})


def _c2r_protocol(setting: Setting) -> dict[str, Any]:
    """Section 5.3 of the C2R paper, and its authors' code where the text is silent."""
    molecule_layers = {"molbbbp": 2, "moltoxcast": 2, "molsider": 5}.get(setting.dataset, 4)
    return {
        "layers": setting.pick(2, 2, molecule_layers),
        "width": setting.pick(32, 64, 128),
        "batch_size": setting.pick(32, 256, 256),
        "epochs": setting.pick(20, 30, 150),
        "patience": setting.pick(0, 0, 40),
        "learning_rate": setting.pick(1e-2, 1e-2, 1e-3),
        "dropout": setting.pick(0.3, 0.3, 0.5),
        "head_dropout": 0.5,
        "weight_decay": setting.pick(1e-3, 1e-3, 5e-6),
        "schedule": setting.pick("cosine", "cosine", "constant"),
    }


def _tuned(setting: Setting) -> dict[str, Any]:
    # About equally many graphs are seen whatever the size of the data, and more for several tasks.
    seen = setting.pick(42_000, 60_000, 60_000) * min(setting.tasks, 3)
    epochs = round(seen / setting.train_graphs)
    return {
        "layers": 3,
        "width": setting.pick(32, 48, 48),
        "aggregation": "saturating",
        # Quantities tend to add up over a graph, where classes turn on what it holds.
        "pooling": "sum" if setting.regression else "norm",
        "two_way": True,
        "structural_features": setting.domain == "graphs",
        # Scaling up faint intensities would scale up their noise too.
        "standardise": setting.domain != "images",
        "chirality": False,
        "epochs": min(max(epochs, 8), 60),
        "batch_size": 64 if setting.train_graphs >= 640 else 32,
        "learning_rate": 5e-3,
        "schedule": "cosine",
        "clip_norm": 1.0,
        "select_after": 0.6,
        "tolerance": 0.005,
        "balance_classes": True,
    }


def _for_screens(setting: Setting) -> dict[str, Any]:
    """A larger model, which would overfit without dropout."""
    epochs = min(max(round(800_000 / setting.train_graphs), 8), 24)
    return {
        "width": 96,
        "dropout": 0.25,
        "batch_size": 128,
        "learning_rate": 3e-3,
        "epochs": epochs,
    }
