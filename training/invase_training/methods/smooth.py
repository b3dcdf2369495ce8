"""Small screened networks: the half of the teacher that is good at smooth rules and products."""

import copy
import math

import torch
from torch import Tensor, nn

from invase_training.descent import Descent, draw
from invase_training.methods.shortlist import shortlist
from invase_training.methods.switches import Regions
from invase_training.tables.embedding import Embedding
from invase_training.tables.networks import GatedBody
from invase_training.tables.problem import Problem

GATE_NOISE = 0.5


class RegionNetwork(nn.Module):
    """Each region has a first layer of its own, and its own gate on every column."""

    def __init__(self, problem: Problem, used: Tensor, regions: int, steps: int) -> None:
        super().__init__()
        self.embedding = Embedding(problem.columns, used, steps)
        self.regions = regions
        inputs = len(used) * self.embedding.channels + 1
        self.body = GatedBody(regions * inputs, 32 if problem.rows < 30_000 else 96, problem.prior)
        self.body.first.weight.data.mul_(regions**0.5)

    def forward(self, codes: Tensor, region: Tensor, gates: Tensor) -> Tensor:
        visible = (self.embedding(codes) * gates.unsqueeze(-1)).flatten(1)
        inputs = nn.functional.pad(visible, (0, 1), value=1.0)
        blocks = nn.functional.one_hot(region, self.regions).unsqueeze(-1) * inputs.unsqueeze(1)
        output: Tensor = self.body(blocks.flatten(1))
        return output


class SmoothNetwork:
    """Screened, then kept at its best on `held_out`. Called, it gives outputs less the prior."""

    def __init__(self, problem: Problem, fitted: Tensor, held_out: Tensor, switching: bool) -> None:
        self.problem, self.prior = problem, problem.prior
        candidates = shortlist(problem, fitted)
        self.regions = Regions(problem, fitted, candidates if switching else candidates[:0])
        self.region_of_row = self.regions(problem.codes)
        gates = self._screen(candidates, fitted)
        self.gates = gates[:, gates.any(0)].float()
        self.used = candidates[gates.any(0)]
        self.network = self._fit(fitted, held_out)

    @torch.no_grad()
    def __call__(self, codes: Tensor) -> Tensor:
        outputs = []
        for part in codes.split(8192):
            region = self.regions(part)
            outputs.append(self.network(part, region, self.gates[region]))
        return torch.cat(outputs) - self.prior

    def columns(self) -> list[int]:
        return [*self.used.tolist(), *(switch.column for _, switch in self.regions.cuts)]

    def _loss(self, network: RegionNetwork, rows: Tensor, gates: Tensor) -> Tensor:
        output = network(self.problem.codes[rows], self.region_of_row[rows], gates)
        return self.problem.outcome.cross_entropy(self.problem.targets[rows], output).mean()

    def _screen(self, candidates: Tensor, fitted: Tensor) -> Tensor:
        """Which stochastic gates (Yamada et al., 2020) stay open at a price: [regions, columns]."""
        network = RegionNetwork(self.problem, candidates, self.regions.count, steps=0)
        openness = nn.Parameter(torch.full((self.regions.count, len(candidates)), 0.5))
        # What a useless column gains by chance falls as a region's rows grow.
        sizes = self.region_of_row[fitted].bincount(minlength=self.regions.count)
        prices = 0.25 * sizes.sqrt() / len(fitted)
        descent = Descent([*network.parameters(), openness], self.problem.steps(400), 2e-2, 0.1)
        for done in descent:
            rows = draw(fitted, 384)
            centres = openness[self.region_of_row[rows]]
            gates = (centres + GATE_NOISE * torch.randn_like(centres)).clamp(0, 1)
            cost = prices @ torch.special.ndtr(openness / GATE_NOISE).sum(1)
            descent.step(self._loss(network, rows, gates) + min(1, max(0, 4 * done - 0.5)) * cost)
        return (openness > 0) | (openness == openness.max())

    def _fit(self, fitted: Tensor, held_out: Tensor) -> RegionNetwork:
        network = RegionNetwork(self.problem, self.used, self.regions.count, steps=2)
        groups = [
            {"params": network.body.parameters()},
            {"params": network.embedding.parameters(), "weight_decay": 0},
        ]
        descent = Descent(groups, self.problem.steps(450), 1.5e-2, decay=0.3)

        def loss(rows: Tensor) -> Tensor:
            return self._loss(network, rows, self.gates[self.region_of_row[rows]])

        best_loss, best = math.inf, copy.deepcopy(network.state_dict())
        for step, _ in enumerate(descent):
            input_sizes = network.body.first.weight.norm(dim=0).sum()
            batch = draw(fitted, 256 if len(fitted) < 30_000 else 1024)
            descent.step(loss(batch) + 0.15 / len(fitted) ** 0.5 * input_sizes)
            if (descent.steps - 1 - step) % max(1, descent.steps // 20) == 0:
                with torch.no_grad():
                    checked = float(loss(held_out[:10_000]))
                if checked < best_loss:
                    best_loss, best = checked, copy.deepcopy(network.state_dict())
        network.load_state_dict(best)
        return network
