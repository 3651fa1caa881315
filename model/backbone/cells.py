"""Mem of Eq. 4, and Agg of Eq. 3 around it. A state's first `width` numbers are the node's memory."""

import torch
from torch import Tensor, nn

from model.events import Array


class Cell(nn.Module):
    """Makes a node's new state from a message. `place` is the message's number within its aggregator interval."""

    size: int  # of the state

    def forward(self, message: Tensor, state: Tensor, place: Tensor) -> Tensor:
        raise NotImplementedError


class GruCell(Cell):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.size, self.cell = width, nn.GRUCell(inputs, width)
        self._transposed: list[Array] = []

    def transposed_weights(self) -> list[Array]:
        """The weights as `gru_chain` takes them. Those of a frozen model are prepared only once."""
        cell, is_frozen = self.cell, not self.cell.weight_ih.requires_grad
        if is_frozen and self._transposed:
            return self._transposed
        parts = (cell.weight_ih.T, cell.bias_ih, cell.weight_hh.T, cell.bias_hh)
        weights = [part.detach().contiguous().numpy() for part in parts]
        self._transposed = weights if is_frozen else []
        return weights

    def forward(self, message: Tensor, state: Tensor, place: Tensor) -> Tensor:
        return self.cell.forward(message, state)


class RnnCell(Cell):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.size, self.cell = width, nn.RNNCell(inputs, width)

    def forward(self, message: Tensor, state: Tensor, place: Tensor) -> Tensor:
        return self.cell.forward(message, state)


class LstmCell(Cell):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.size, self.cell = 2 * width, nn.LSTMCell(inputs, width)

    def forward(self, message: Tensor, state: Tensor, place: Tensor) -> Tensor:
        hidden, carried = state.chunk(2, dim=1)
        return torch.cat(self.cell.forward(message, (hidden, carried)), dim=1)


class Aggregated(Cell):
    """Applies one aggregate of the messages in each fixed interval of time.

    The state keeps the cell's state at the interval's start and the aggregate so far, so the result is right after
    every event, wherever a request or a window ends.
    """

    def __init__(self, cell: Cell, inputs: int, *, mean: bool) -> None:
        super().__init__()
        self.cell, self.mean = cell, mean
        self.parts = [cell.size, cell.size, inputs]
        self.size = sum(self.parts)

    def forward(self, message: Tensor, state: Tensor, place: Tensor) -> Tensor:
        current, start, aggregate = state.split(self.parts, dim=1)
        start = torch.where(place == 1, current, start)
        aggregate = aggregate + (message - aggregate) / place if self.mean else message
        return torch.cat([self.cell(aggregate, start, place), start, aggregate], dim=1)


CELLS: dict[str, type[GruCell | RnnCell | LstmCell]] = {"gru": GruCell, "rnn": RnnCell, "lstm": LstmCell}
