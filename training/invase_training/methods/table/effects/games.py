"""The full model as a cooperative game: its outputs on walks from one row to another.

A walk replaces one row's values with another's, a column at a time. A row is given by its sources:
for each column, the row of `codes` that its value comes from. So a user model gets real values.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from invase_training.nn.outcomes import Outcome
from invase_training.nn.tabular.gated import ColumnNetwork
from invase_training.nn.tabular.summed import SummedNetwork

# A user model is called on at most this many rows at once, and on fewer in a wide table.
CHUNK_ROWS, CHUNK_CELLS = 20_000, 1_000_000


class Game(ABC):
    codes: Tensor
    players: Tensor
    """The columns that the model reads."""
    chunk_rows: int
    """How many predictions to make at once."""

    @property
    def calls_per_pair(self) -> int:
        """The most predictions that `pair_effects` makes for one pair of rows."""
        return 2 * (len(self.players) + 1)

    @property
    def chunk_pairs(self) -> int:
        return max(1, self.chunk_rows // self.calls_per_pair)

    def differing(self, start: Tensor, end: Tensor) -> Tensor:
        """[pairs, players]: whether the two rows have different codes."""
        return (self.codes.gather(0, start) != self.codes.gather(0, end))[:, self.players]

    @torch.no_grad()
    def pair_effects(self, start: Tensor, end: Tensor, moving: Tensor) -> Tensor:
        """[pairs, players, outputs]: the mean contributions on a random walk and on its reverse.

        Only the players that the mask `moving` marks take a step. The others get 0.
        """
        orders = torch.rand(moving.shape).argsort(1)
        orders = torch.cat([orders, orders.flip(1)])
        visited = torch.nn.functional.pad(moving.repeat(2, 1).gather(1, orders), (1, 0), value=True)
        outputs = self._along(start.repeat(2, 1), end.repeat(2, 1), orders, visited)
        outputs = outputs[visited.flatten().cumsum(0) - 1].unflatten(0, visited.shape)
        # A step to or from a row that the user model fails on counts as no change.
        gains = outputs.diff(dim=1).nan_to_num(0, 0, 0)
        effects = torch.empty_like(gains).scatter_(1, orders[..., None].expand_as(gains), gains)
        return effects.view(2, *moving.shape, -1).mean(0)

    @abstractmethod
    def _along(self, start: Tensor, end: Tensor, orders: Tensor, visited: Tensor) -> Tensor:
        """The predictions at the `visited` points, where point k has taken k steps of its order."""


class NetworkGame(Game):
    chunk_rows = 2 * SummedNetwork.CHUNK_SIZE

    def __init__(self, network: ColumnNetwork, outcome: Outcome, codes: Tensor) -> None:
        self.codes, self.players = codes, network.used
        self._network, self._outcome = SummedNetwork(network), outcome

    def _along(self, start: Tensor, end: Tensor, orders: Tensor, visited: Tensor) -> Tensor:
        network, walks = self._network, torch.arange(len(orders))[:, None]
        old, new = (
            network.terms(network.indices(self.codes.gather(0, sources))[walks, orders])
            for sources in (start, end)
        )
        sums = torch.cat([old.sum(1, keepdim=True), new.sub_(old)], 1).cumsum_(1)
        points = sums.flatten(0, 1).index_select(0, visited.flatten().nonzero()[:, 0])
        return self._outcome.distribution(network.outputs(points))


class UserModelGame(Game):
    def __init__(self, query: Callable[[Tensor], Tensor], players: Tensor, codes: Tensor) -> None:
        self.codes, self.players, self._query = codes, players, query
        self.chunk_rows = min(CHUNK_ROWS, CHUNK_CELLS // codes.shape[1])

    def _along(self, start: Tensor, end: Tensor, orders: Tensor, visited: Tensor) -> Tensor:
        # A column that takes no step has the end row's value throughout.
        steps = torch.arange(1, visited.shape[1]) * visited[:, 1:]
        switches = torch.zeros_like(end).scatter_(1, self.players[orders], steps)
        walks, points = visited.nonzero().T
        return self._query(
            torch.where(switches[walks] <= points[:, None], end[walks], start[walks])
        )
