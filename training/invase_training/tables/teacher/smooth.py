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

# From this many rows on, a wider network has enough to learn from, and gets larger batches.
MANY_ROWS = 30_000
WIDTH, LARGE_WIDTH = 32, 96

# Screening need only tell useful columns from useless ones, so it is short and fast.
SCREEN_STEPS, SCREEN_BATCH, SCREEN_RATE, SCREEN_DECAY = 500, 384, 2e-2, 0.1
# Gates start half open, and the noise lets a closed one be tried again.
GATE_START, GATE_NOISE = 0.5, 0.5
# For an open gate, times the root of its region's rows. A higher price drops weak columns too.
GATE_PRICE = 0.25
# Shares of the steps. Gates are free at first, so that a column can show its use before it pays.
PRICE_DELAY, PRICE_RAMP = 0.125, 0.25

# The fit is stopped at its best, so more steps mostly cost time. The decay keeps curves smooth.
FIT_STEPS, FIT_RATE, FIT_DECAY = 450, 1.5e-2, 0.3
BATCH, LARGE_BATCH = 256, 1024
# Learnt thresholds for each column. Few, since the trees and regions see to sharp ones.
THRESHOLDS = 2
# A group lasso on the inputs, over the root of the rows, fades those that screening let through.
INPUT_PRICE = 0.15
# How often, and on how many rows, the fit is checked. More finds its best point better but slower.
CHECKS, CHECK_ROWS = 20, 10_000


class RegionNetwork(nn.Module):
    """Each region has a first layer of its own, and its own gate on every column."""

    def __init__(self, problem: Problem, used: Tensor, regions: int, steps: int) -> None:
        super().__init__()
        self.embedding = Embedding(problem.columns, used, steps)
        self.regions = regions
        inputs = len(used) * self.embedding.channels + 1
        width = WIDTH if problem.rows < MANY_ROWS else LARGE_WIDTH
        self.body = GatedBody(regions * inputs, width, problem.prior)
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
    openness = nn.Parameter(torch.full((regions.count, len(candidates)), GATE_START))
    # What a useless column gains by chance falls as a region's rows grow.
    prices = GATE_PRICE * region_of_row[rows].bincount(minlength=regions.count).sqrt() / len(rows)
    parameters = [*network.parameters(), openness]
    descent = Descent(parameters, problem.steps(SCREEN_STEPS), SCREEN_RATE, SCREEN_DECAY)
    for done in descent:
        batch = draw(rows, SCREEN_BATCH)
        centres = openness[region_of_row[batch]]
        gates = (centres + GATE_NOISE * torch.randn_like(centres)).clamp(0, 1)
        output = network(problem.codes[batch], region_of_row[batch], gates)
        loss = problem.outcome.cross_entropy(problem.targets[batch], output).mean()
        cost = prices @ torch.special.ndtr(openness / GATE_NOISE).sum(1)
        descent.step(loss + min(1, max(0, (done - PRICE_DELAY) / PRICE_RAMP)) * cost)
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
        network = RegionNetwork(self.problem, self.used, self.regions.count, steps=THRESHOLDS)
        groups = [
            {"params": network.body.parameters()},
            {"params": network.embedding.parameters(), "weight_decay": 0},
        ]
        descent = Descent(groups, self.problem.steps(FIT_STEPS), FIT_RATE, FIT_DECAY)

        problem, region_of_row = self.problem, self.regions(self.problem.codes)

        def loss(rows: Tensor) -> Tensor:
            region = region_of_row[rows]
            output = network(problem.codes[rows], region, self.gates[region])
            return problem.outcome.cross_entropy(problem.targets[rows], output).mean()

        best_loss, best = math.inf, copy.deepcopy(network.state_dict())
        for step, _ in enumerate(descent):
            input_sizes = network.body.first.weight.norm(dim=0).sum()
            batch = draw(fitted, BATCH if len(fitted) < MANY_ROWS else LARGE_BATCH)
            descent.step(loss(batch) + INPUT_PRICE / len(fitted) ** 0.5 * input_sizes)
            if (descent.steps - 1 - step) % max(1, descent.steps // CHECKS) == 0:
                with torch.no_grad():
                    checked = float(loss(held_out[:CHECK_ROWS]))
                if checked < best_loss:
                    best_loss, best = checked, copy.deepcopy(network.state_dict())
        network.load_state_dict(best)
        return network
