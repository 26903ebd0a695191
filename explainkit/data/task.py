"""What is predicted. The task owns everything that depends on the kind of label."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from explainkit.errors import ExplainkitError, listed

Kind = Literal["binary", "multiclass", "multilabel", "regression"]
KINDS: tuple[Kind, ...] = get_args(Kind)
Label = int | float | str

# A class with less than this share of a balanced one's graphs is rare: under 20 % if binary.
_RARE_SHARE = 0.4


@dataclass(frozen=True)
class Task:
    """T label columns, predicted through C outputs: C classes if multi-class, else C = T.

    Labels `y` are floats [..., T]: a class number, or a value; NaN where missing. Outputs are
    logits, or values in the user's units.

    Attributes:
        names: the label columns.
        classes: per column, the user's own names for classes 0, 1, ...; empty for regression.
        class_weights: per output, the weight of the positive class, or of that class.
        mean, scale: per column, of the training values in regression.
        thresholds: per binary column, the probability above which the class is positive.
    """

    kind: Kind
    names: tuple[str, ...]
    classes: tuple[tuple[Label, ...], ...] = ()
    class_weights: tuple[float, ...] = ()
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    thresholds: tuple[float, ...] = ()

    @property
    def is_binary(self) -> bool:
        """Whether each column is a yes or a no."""
        return self.kind in ("binary", "multilabel")

    @property
    def outputs(self) -> int:
        return len(self.classes[0]) if self.kind == "multiclass" else len(self.names)

    @property
    def metric(self) -> str:
        return {"multiclass": "accuracy", "regression": "rmse"}.get(self.kind, "roc_auc")

    def fitted(self, y: Tensor, *, weigh_rare_classes: bool) -> Task:
        """This task with the statistics that its loss needs, from the training labels [G, T]."""
        if self.kind == "regression":
            mean = y.double().nanmean(0).nan_to_num()
            scale = (y - mean).square().nanmean(0).sqrt().nan_to_num()
            scale = torch.where(scale > 0, scale, 1.0)
            return replace(self, mean=tuple(mean.tolist()), scale=tuple(scale.tolist()))
        if not weigh_rare_classes:
            return self
        if self.is_binary:
            counts = torch.stack([(y == 0).sum(0), (y == 1).sum(0)], 1).clamp(min=1)
        else:
            counts = (y == torch.arange(self.outputs, device=y.device)).sum(0)[None].clamp(min=1)
        relative = counts / counts.double().mean(1, keepdim=True)
        rare = relative.amin(1, keepdim=True) < _RARE_SHARE
        # The square root keeps a handful of graphs from dominating the gradient.
        weights = torch.where(rare, relative.rsqrt(), 1.0)
        weights = weights[:, 1] / weights[:, 0] if self.is_binary else weights[0]
        return replace(self, class_weights=tuple(weights.tolist())) if rare.any() else self

    def entry_losses(self, out: Tensor, y: Tensor) -> Tensor:
        """[..., C], [..., T] -> [..., T] losses, 0 where the label is missing.

        With class weights w, log w is added to the logits inside the loss. That cancels the shift
        that the weights would cause, so the outputs remain probabilities under the true prior.
        """
        y = y.expand(*out.shape[:-1], y.shape[-1])
        known, y = ~y.isnan(), y.nan_to_num()
        if self.kind == "regression":
            return ((out - y) / self._scale(out)).square() * known
        weights = _constant(self.class_weights, out.device) if self.class_weights else None
        out = out if weights is None else out + weights.log()
        if self.is_binary:
            losses = F.binary_cross_entropy_with_logits(
                out, y.to(out.dtype), reduction="none", pos_weight=weights
            )
            return losses * known
        losses = -out.log_softmax(-1).gather(-1, y.long())
        return (losses if weights is None else losses * weights[y.long()]) * known

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        """The mean loss over labelled entries, or 0 if there is none."""
        if self.kind == "multiclass" and not self.class_weights and out.dim() == 2:
            # The usual case, in a third of the operations.
            classes = y.nan_to_num(-1).flatten().long()
            total = F.cross_entropy(out, classes, ignore_index=-1, reduction="sum")
            return total / (classes >= 0).sum().clamp_(min=1)
        return self.labelled_mean(self.entry_losses(out, y), y)

    @staticmethod
    def labelled_mean(values: Tensor, y: Tensor) -> Tensor:
        """The mean of `values` [..., T] over the entries where `y` (broadcast) has a label."""
        known = (~y.isnan()).expand_as(values)
        return (values * known).sum() / known.sum().clamp(min=1)

    def label_score(self, out: Tensor, y: Tensor) -> Tensor:
        """[..., T] how strongly the outputs support the label: its logit, or minus the error."""
        y = y.nan_to_num().expand(*out.shape[:-1], y.shape[-1])
        if self.kind == "regression":
            return -((out - y) / self._scale(out)).abs()
        return out * (2 * y - 1) if self.is_binary else out.gather(-1, y.long())

    def log_probabilities(self, out: Tensor) -> Tensor:
        """[..., C] -> [..., T, classes], for classification."""
        if self.is_binary:
            return F.logsigmoid(torch.stack([-out, out], -1))
        return out.log_softmax(-1).unsqueeze(-2)

    def probabilities(self, out: Tensor) -> Tensor:
        """[..., C]: of the positive class, or of each class; the values in regression."""
        if self.kind == "regression":
            return out
        return out.sigmoid() if self.is_binary else out.softmax(-1)

    def decide(self, out: Tensor) -> Tensor:
        """[..., C] -> [..., T] predictions, coded like the labels."""
        if self.kind == "regression":
            return out
        if self.kind == "multiclass":
            return out.argmax(-1, keepdim=True).to(out.dtype)
        return (out.sigmoid() > _constant(self.thresholds or (0.5,), out.device)).to(out.dtype)

    def score(self, out: Tensor, column: int, classes: Tensor) -> Tensor:
        """[G, C] -> [G]: the log-odds of each graph's class in `classes` [G], or the value."""
        if self.kind == "regression":
            return out[:, column]
        if self.is_binary:
            return out[:, column] * (2 * classes - 1)
        chosen = classes[:, None]
        return out.gather(1, chosen)[:, 0] - out.scatter(1, chosen, -math.inf).logsumexp(1)

    def label(self, column: int, code: float) -> Label | None:
        """The user's own name for a coded label; None where it is missing."""
        if not math.isfinite(code):
            return None
        return (
            float(f"{code:.7g}") if self.kind == "regression" else self.classes[column][int(code)]
        )

    def find_column(self, wanted: str | int | None) -> int:
        """A task by its name or, failing that, by its number from 0. The first by default."""
        if wanted is None:
            return 0
        if (found := _position(wanted, self.names)) is None:
            raise ExplainkitError(
                f"The model has no task '{wanted}'. Give --target-task a number below "
                f"{len(self.names)} or one of: {listed(self.names)}."
            )
        return found

    def find_class(self, column: int, wanted: Label) -> int:
        if self.kind == "regression":
            raise ExplainkitError("A regression model has no classes. Leave out --target.")
        if (found := _position(wanted, self.classes[column])) is None:
            raise ExplainkitError(
                f"The model has no class '{wanted}'. "
                f"Give --target one of: {listed(self.classes[column], 20)}."
            )
        return found

    def _scale(self, like: Tensor) -> Tensor:
        return _constant(self.scale or (1.0,), like.device)


def _position(wanted: Label, names: tuple[Label, ...]) -> int | None:
    text = str(wanted).strip()
    for spell in (str, lambda name: str(name).casefold()):
        if spell(text) in (spelled := [spell(name) for name in names]):
            return spelled.index(spell(text))
    # Among classes that are themselves numbers, a position would be mistaken for a name.
    by_number = text.isdecimal() and all(isinstance(name, str) for name in names)
    return int(text) if by_number and int(text) < len(names) else None


@lru_cache(maxsize=64)
def _constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.float32, device=device)
