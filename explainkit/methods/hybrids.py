"""Other rationale methods as C2R's rationalization module (C2R's Table 3)."""

from explainkit.methods.c2r import cooperative
from explainkit.methods.dare import DARE
from explainkit.methods.disc import DisC
from explainkit.methods.grea import GREA
from explainkit.methods.gsat import GSAT

DisCC2R = cooperative(DisC)
GREAC2R = cooperative(GREA)
GSATC2R = cooperative(GSAT)
DAREC2R = cooperative(DARE)
