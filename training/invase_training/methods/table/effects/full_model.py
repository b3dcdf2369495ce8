"""Interventional Shapley values of the full model: targets for a network, and a reference."""

import time
from collections.abc import Callable

import torch
from torch import Tensor

from invase_training.core.progress import track
from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.distillation import augmented_sources
from invase_training.methods.table.effects.games import Game, NetworkGame, UserModelGame
from invase_training.nn.tabular.gated import ColumnNetwork

# At an effort of 1: the rows to learn from, and the predictions that may be made for them.
ROWS, MIN_ROWS, CALLS = 16_000, 32, 4_000_000
# A slow user model gets only the calls that fit into this time.
USER_MODEL_SECONDS, TIMED_ROWS = 200, 500
# A round pairs each row with two others.
MIN_ROUNDS, MAX_ROUNDS = 2, 4
# Every row holds a source for each column, and an effect for each player and class.
MAX_CELLS = 10_000_000
# Each correction reaches partners one step further away. The number is even, since otherwise the
# last step could lead back to the row itself and shrink its estimate.
CORRECTIONS = 8
# The reference gets this share of the calls. It has fewer rows before it has fewer pairs for each.
REFERENCE_SHARE, REFERENCE_ROWS, MIN_REFERENCE_ROWS = 0.5, 100, 10
REFERENCE_PAIRS, MIN_REFERENCE_PAIRS = 512, 128


class FullModel:
    """The user model if it can be queried, and otherwise the baseline."""

    def __init__(
        self, table: TrainingTable, baseline: ColumnNetwork, read: Tensor, cost: int | None
    ) -> None:
        """`read` lists the columns that it depends on. `cost` is a bundled model's, as counted."""
        self.table, self.baseline, self.read = table, baseline, read
        self._calls = float(CALLS)
        if table.query:
            microseconds = cost or _timed_cost(table.query, table)
            self._calls = min(CALLS, 1e6 * USER_MODEL_SECONDS / microseconds)
        self._is_slow = self._calls < CALLS
        self._calls *= table.effort
        self._game = self._game_on(table.codes, table.query)

    def sample(self, outputs: int) -> tuple[Tensor, Tensor]:
        """Rows' sources, and their estimated values [rows, read columns, first `outputs`]."""
        table, game = self.table, self._game
        most = MAX_CELLS // max(len(table.columns), len(self.read) * outputs)
        sources, real = self._rows(max(MIN_ROWS, min(most, int(ROWS * min(table.effort, 4)))))
        steps = float(game.differing(sources, sources.roll(1, 0)).sum()) / len(sources)
        pairs = int(self._calls / (2 * (steps + 1)))
        rounds = min(MAX_ROUNDS, max(MIN_ROUNDS, pairs // len(sources)))
        kept = max(MIN_ROWS, pairs // rounds)
        effects = paired_estimates(game, sources[:kept], rounds, outputs)
        # Over the background, which is the real rows, each feature's mean effect is 0.
        return sources[:kept], effects - effects[real[:kept]].mean(0)

    @property
    def reference_rows(self) -> int:
        """How many rows `reference` can afford: none, if the user model is very slow."""
        rows = min(REFERENCE_ROWS, self._reference_pairs // REFERENCE_PAIRS)
        affordable = self._reference_pairs >= MIN_REFERENCE_ROWS * MIN_REFERENCE_PAIRS
        return max(MIN_REFERENCE_ROWS, rows) if affordable or not self._is_slow else 0

    def reference(
        self, codes: Tensor, rows: Tensor, toward: Tensor, query: Callable[[Tensor], Tensor] | None
    ) -> Tensor:
        """Plainly sampled values [rows, all columns] of these `rows` of `codes`.

        `query` is like the table's, with `codes` as further rows after the table's own.
        """
        table, columns = self.table, len(self.table.columns)
        game = self._game_on(torch.cat([table.codes, codes]), query)
        pairs = self._reference_pairs // max(1, len(rows))
        pairs = min(REFERENCE_PAIRS, max(MIN_REFERENCE_PAIRS, pairs))
        owners = torch.arange(len(rows)).repeat_interleave(pairs)
        effects = torch.zeros(len(rows), len(self.read))
        for part in track(owners.split(game.chunk_pairs), "Sampling reference SHAP values"):
            start, end = (
                sources[:, None].expand(-1, columns)
                for sources in (table.draw(len(part)), table.rows + rows[part])
            )
            # A user model may tell apart two values that have the same code.
            moving = game.differing(start, end) | bool(query)
            found = game.pair_effects(start, end, moving)
            effects.index_add_(0, part, found[torch.arange(len(part)), :, toward[part]])
        return torch.zeros(len(rows), columns).index_copy(1, self.read, effects / pairs)

    @property
    def _reference_pairs(self) -> int:
        return int(REFERENCE_SHARE * self._calls) // self._game.calls_per_pair

    def _game_on(self, codes: Tensor, query: Callable[[Tensor], Tensor] | None) -> Game:
        if query:
            return UserModelGame(query, self.read, codes)
        return NetworkGame(self.baseline, self.table.outcome, codes)

    def _rows(self, count: int) -> tuple[Tensor, Tensor]:
        """Sources of real rows and then, in a small table, of augmented ones. Marks the real."""
        table = self.table
        real = table.by_weight(torch.arange(table.rows))
        mixed = augmented_sources(table, self.read, table.codes[real], count - table.rows)
        sources = torch.cat([real[:count, None].expand(-1, len(table.columns)), real[mixed]])
        return sources, torch.arange(len(sources)) < table.rows


def paired_estimates(game: Game, sources: Tensor, rounds: int, outputs: int) -> Tensor:
    """Shapley values [rows, players, outputs], with these rows as each other's background.

    The contributions between rows z and x have the expectation φ(x) - φ(z), plus an interaction
    that averages to 0 over either row. So a walk serves both rows, and adding back the partners'
    own estimates removes most of the noise of a small background: it is a control variate.
    """
    count = len(sources)
    cycles = [torch.randperm(count) for _ in range(rounds)]
    starts, ends = torch.cat(cycles), torch.cat([cycle.roll(1) for cycle in cycles])
    sums = torch.zeros(count, len(game.players), outputs)
    for part in track(torch.arange(len(starts)).split(game.chunk_pairs), "Sampling SHAP values"):
        start, end = sources[starts[part]], sources[ends[part]]
        found = game.pair_effects(start, end, game.differing(start, end))[..., :outputs]
        sums.index_add_(0, ends[part], found).index_add_(0, starts[part], found, alpha=-1)
    partners = torch.cat([starts, ends])[torch.cat([ends, starts]).argsort(stable=True)]
    partners, plain = partners.view(count, -1), sums.flatten(1) / (2 * rounds)
    effects = plain
    for _ in range(CORRECTIONS):
        effects = plain + torch.nn.functional.embedding_bag(partners, effects, mode="mean")
    return effects.view_as(sums)


def _timed_cost(query: Callable[[Tensor], Tensor], table: TrainingTable) -> float:
    """Microseconds a row, for a function whose cost cannot be counted.

    It is the time that more rows add, since a call's own overhead is negligible in a large batch.
    """
    seconds = []
    for count in (TIMED_ROWS, 3 * TIMED_ROWS):
        sources = (torch.arange(count) % table.rows)[:, None].expand(-1, len(table.columns))
        start = time.perf_counter()
        query(sources)
        seconds.append(time.perf_counter() - start)
    return max(1, 1e6 * (seconds[1] - seconds[0]) / (2 * TIMED_ROWS))
