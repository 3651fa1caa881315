"""Makes a classifier's probabilities match real rates."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

PRIOR = 10.0  # the precision of a normal prior that draws the calibration towards no change


class Calibration(nn.Module):
    """One temperature, and a bias for each class."""

    scale: Tensor
    shift: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(classes))
        self.register_buffer("shift", torch.zeros(classes))

    def forward(self, logits: Tensor) -> Tensor:
        return torch.addcmul(self.shift, logits, self.scale)

    def fit(self, logits: Tensor, loss: Callable[[Tensor], Tensor]) -> None:
        """Fit it to the uncalibrated logits of held-back examples."""
        log_scale, bias = nn.Parameter(logits.new_zeros(1)), nn.Parameter(logits.new_zeros(logits.shape[1]))
        centre = logits.mean(0)

        def penalised_loss() -> Tensor:
            penalty = PRIOR / len(logits) * (log_scale.square().sum() + bias.square().sum())
            return loss((logits - centre) * log_scale.exp() + centre + bias) + penalty

        minimise(penalised_loss, [log_scale, bias])
        self.scale.copy_(log_scale.detach().exp())
        self.shift.copy_(centre * (1 - self.scale) + bias.detach())


def minimise(loss: Callable[[], Tensor], parameters: list[nn.Parameter]) -> None:
    """Fit a few parameters on all the examples at once."""
    optimiser = torch.optim.LBFGS(parameters, max_iter=100, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimiser.zero_grad()
        value = loss()
        value.backward()
        return value

    optimiser.step(closure)
