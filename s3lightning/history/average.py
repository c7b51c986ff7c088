"""A running average of the weights, which a model holds between epochs."""

from typing import Any

import torch
from torch import Tensor, nn

_WARM_UP = 10  # At first, the average spans about the last tenth of the steps.
_LONGEST = 100  # Later, about so many.


class Average:
    """Cancels the noise of small steps, as a falling rate would, without knowing the run's length.

    An epoch ends by putting the average into the module, to be swept, scored and saved. The next
    goes on from where the steps had got to. That place is kept as a lead over the average, so that
    a change which somebody makes to the weights in between is not lost.
    """

    def __init__(self, module: nn.Module):
        self._module, self._count = module, 0
        self._means: list[Tensor] = []
        self._leads: list[Tensor] = []

    @torch.no_grad()
    def begin_step(self) -> None:
        """Count the last step or, before an epoch's first, take the average out of the module."""
        if self._means:
            self._count_step()
            return
        self._means = [weight.clone() for weight in self._weights()]
        for weight, lead in zip(self._weights(), self._leads, strict=False):
            weight += lead.to(weight)
        self._leads = []

    @torch.no_grad()
    def end_epoch(self) -> None:
        """Count the last step, and put the average into the module."""
        self._count_step()
        for mean, weight in zip(self._means, self._weights(), strict=True):
            self._leads.append(weight - mean)
            weight.copy_(mean)
        self._means = []

    def state_dict(self) -> dict[str, Any]:
        return {"count": self._count, "leads": [lead.cpu() for lead in self._leads]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._count, self._leads = state["count"], list(state["leads"])

    def _count_step(self) -> None:
        share = max(_WARM_UP / (_WARM_UP + self._count), 1 / _LONGEST)
        for mean, weight in zip(self._means, self._weights(), strict=True):
            mean.lerp_(weight, share)
        self._count += 1

    def _weights(self) -> list[Tensor]:
        """The parameters, and the statistics of BatchNorm, which must match them."""
        named = self._module.named_buffers()
        statistics = [x for name, x in named if name.endswith(("running_mean", "running_var"))]
        return [*self._module.parameters(), *statistics]
