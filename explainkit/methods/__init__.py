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
        "dir": ("dir:DIR", "Top edges whose risk is the same under every shortcut"),
        "disc": ("disc:DisC", "Causal and bias subgraphs, disentangled and swapped"),
        "grea": ("grea:GREA", "A rationale combined with every environment in the batch"),
        "cal": ("cal:CAL", "Causal and trivial attention, with interventions"),
        "gsat": ("gsat:GSAT", "Stochastic attention under an information bottleneck"),
        "gil": ("gil:GIL", "Top edges with equal gradients across inferred environments"),
        "dare": ("dare:DARE", "A rationale that shares little information with the rest"),
        "disc+c2r": ("hybrids:DisCC2R", "DisC as C2R's rationale module"),
        "grea+c2r": ("hybrids:GREAC2R", "GREA as C2R's rationale module"),
        "gsat+c2r": ("hybrids:GSATC2R", "GSAT as C2R's rationale module"),
        "dare+c2r": ("hybrids:DAREC2R", "DARE as C2R's rationale module"),
    },
)
