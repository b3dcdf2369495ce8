"""Small screened networks: the part of the teacher that is good at smooth rules and products."""

import copy
import math

import torch
from torch import Tensor, nn

from invase_training.core.descent import Descent, draw
from invase_training.tables.layers.embedding import Embedding
from invase_training.tables.layers.gated import GatedBody
from invase_training.tables.problem import Problem
from invase_training.tables.teacher.switches import Regions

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


def screen(problem: Problem, regions: Regions, candidates: Tensor, rows: Tensor) -> Tensor:
    """Which stochastic gates (Yamada et al., 2020) stay open at a price: [regions, all columns]."""
    region_of_row = regions(problem.codes)
    network = RegionNetwork(problem, candidates, regions.count, steps=0)
    openness = nn.Parameter(torch.full((regions.count, len(candidates)), 0.5))
    # What a useless column gains by chance falls as a region's rows grow.
    prices = 0.25 * region_of_row[rows].bincount(minlength=regions.count).sqrt() / len(rows)
    descent = Descent([*network.parameters(), openness], problem.steps(500), 2e-2, 0.1)
    for done in descent:
        batch = draw(rows, 384)
        centres = openness[region_of_row[batch]]
        gates = (centres + GATE_NOISE * torch.randn_like(centres)).clamp(0, 1)
        output = network(problem.codes[batch], region_of_row[batch], gates)
        loss = problem.outcome.cross_entropy(problem.targets[batch], output).mean()
        cost = prices @ torch.special.ndtr(openness / GATE_NOISE).sum(1)
        descent.step(loss + min(1, max(0, 4 * done - 0.5)) * cost)
    is_open = torch.zeros(regions.count, len(problem.columns), dtype=torch.bool)
    is_open[:, candidates] = (openness > 0) | (openness == openness.max())
    return is_open


class SmoothNetwork:
    """Reads what `gates` leave open, and is kept at its best on `held_out`.

    Called, it gives outputs less the prior.
    """

    def __init__(
        self, problem: Problem, regions: Regions, gates: Tensor, fitted: Tensor, held_out: Tensor
    ) -> None:
        self.problem, self.prior, self.regions = problem, problem.prior, regions
        self.used = problem.all_columns[gates.any(0)]
        self.gates = gates[:, self.used].float()
        self.network = self._fit(fitted, held_out)

    @torch.no_grad()
    def __call__(self, codes: Tensor) -> Tensor:
        outputs = []
        for part in codes.split(8192):
            region = self.regions(part)
            outputs.append(self.network(part, region, self.gates[region]))
        return torch.cat(outputs) - self.prior

    def columns(self) -> list[int]:
        return [*self.used.tolist(), *self.regions.columns()]

    def _fit(self, fitted: Tensor, held_out: Tensor) -> RegionNetwork:
        network = RegionNetwork(self.problem, self.used, self.regions.count, steps=2)
        groups = [
            {"params": network.body.parameters()},
            {"params": network.embedding.parameters(), "weight_decay": 0},
        ]
        descent = Descent(groups, self.problem.steps(450), 1.5e-2, decay=0.3)

        problem, region_of_row = self.problem, self.regions(self.problem.codes)

        def loss(rows: Tensor) -> Tensor:
            region = region_of_row[rows]
            output = network(problem.codes[rows], region, self.gates[region])
            return problem.outcome.cross_entropy(problem.targets[rows], output).mean()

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
