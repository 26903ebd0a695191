"""The methods by name. Importing this module does not import PyTorch."""

from typing import TYPE_CHECKING

from explainkit.registry import Registry

if TYPE_CHECKING:
    from explainkit.methods.base import Method

METHODS: "Registry[type[Method]]" = Registry(
    "method",
    __name__,
    {
        "c2r": ("c2r:C2R", "A rationale guided by a classifier trained across environments"),
        "coco": ("coco:CoCo", "A rationale mixed and compared with sampled non-rationales"),
        "plain": ("plain:Plain", "An ordinary classifier, with no rationale of its own"),
    },
)
