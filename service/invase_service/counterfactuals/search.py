"""A beam search for the fewest and smallest changes that reach a goal.

The baseline network ranks many candidates, and the full model judges the best of them. Each step
has a fixed budget of rows, so the work is bounded and the result depends only on the instance.
"""

import numpy as np

from invase_service.arrays import Floats, Indices, Mask
from invase_service.counterfactuals.request import Query
from invase_service.counterfactuals.space import NO_MOVE, Neighbourhood

# For each number of changes, the full model judges up to this many candidates. It stops after
# the first few if those give enough options.
JUDGED, JUDGED_FIRST = 96, 20
# The sets of moves that are extended by another, and the moves of each feature that extend them.
BEAM_WIDTH, MOVES_PER_FEATURE = 8, 2
# Beyond those that were asked for, this many options are shortened before the best are chosen.
SPARE_OPTIONS = 2
# To shorten an option, this many smaller values of a change are tried in each round.
SHORTER_VALUES = 3
# A prediction that only just reaches the goal might miss it in another batch, by rounding.
MIN_MARGIN = 1e-5


class Search:
    """A set of moves is a row of `max_changes` indices, padded with `NO_MOVE`."""

    def __init__(self, near: Neighbourhood, query: Query, usual_only: bool) -> None:
        self._near, self._query, self._usual_only = near, query, usual_only
        self._feature = near.space.feature
        self.met_unusual = False
        """Whether a candidate was passed over for its combination of categories."""

    def run(self) -> list[Indices]:
        """The best options, each as its moves."""
        near, query = self._near, self._query
        beam, moves = np.full((1, query.max_changes), NO_MOVE), near.moves
        found: list[Indices] = []
        for size in range(query.max_changes):
            sets = self._without_supersets(self._extended(beam, moves, size), found)
            if not len(sets):
                break
            estimates = query.goal.margin(near.estimated(sets))
            judged = self._most_promising(sets, estimates, is_first=size == 0)
            sets, margins = sets[judged], np.zeros(0)
            for part in np.split(sets, [JUDGED_FIRST]):
                margins = np.append(margins, self._margins(part))
                valid = sets[: len(margins)][margins > MIN_MARGIN]
                valid = valid[self._is_allowed(valid)]
                if len(found) + len(set(self._keys(valid))) >= query.count:
                    break
            found = self._best([*found, *self._minimal(self._shortened(valid))])
            if len(found) >= query.count:
                break
            failed = np.flatnonzero(margins <= MIN_MARGIN)
            failed = failed[np.argsort(-margins[failed], kind="stable")]
            ranks = _rank_within(self._keys(sets[failed]))
            if size == 0:
                best = sets[failed[ranks < MOVES_PER_FEATURE], 0]
                moves = self._next_moves(best, margins[failed[ranks < MOVES_PER_FEATURE]])
            beam = sets[failed[np.argsort(ranks, kind="stable")[:BEAM_WIDTH]]]
        return [option[option != NO_MOVE] for option in found[: query.count]]

    def _margins(self, sets: Indices) -> Floats:
        if not len(sets):
            return np.zeros(0)
        return np.nan_to_num(self._query.goal.margin(self._near.exact(sets)), nan=-np.inf)

    def _is_allowed(self, sets: Indices) -> Mask:
        allowed = self._near.is_usual(sets) if self._usual_only else np.ones(len(sets), bool)
        self.met_unusual |= not allowed.all()
        return allowed

    def _keys(self, sets: Indices) -> Indices:
        """A number for each set, which is the same for sets that change the same features."""
        return _row_ids(np.sort(self._feature[sets], 1))

    def _extended(self, beam: Indices, moves: Indices, size: int) -> Indices:
        sets = np.repeat(beam, len(moves), 0)
        sets[:, size] = np.tile(moves, len(beam))
        features = self._feature[sets]
        sets = sets[(features[:, :size] != features[:, size, None]).all(1)]
        distinct: Indices = sets[_rank_within(_row_ids(np.sort(sets, 1))) == 0] if size else sets
        return distinct

    def _next_moves(self, best: Indices, margins: Floats) -> Indices:
        """Each feature's best single moves, and both its ends if the model is indifferent to them.

        A feature that does nothing alone may matter once another has changed.
        """
        moves, features = self._near.moves, self._feature[best]
        ties = _row_ids(np.stack([features, np.unique(margins, return_inverse=True)[1]], 1))
        is_tied = np.isin(self._feature[moves], features[_rank_within(ties) > 0])
        starts = np.diff(self._feature[moves], prepend=-1) != 0
        ends = moves[is_tied & (starts | np.roll(starts, -1))]
        return np.concatenate([best, np.setdiff1d(ends, best)])

    def _without_supersets(self, sets: Indices, options: list[Indices]) -> Indices:
        """An option that changes all that another does, and more, is not a different one."""
        for option in options:
            changed = self._feature[option[option != NO_MOVE]]
            sets = sets[np.isin(self._feature[sets], changed).sum(1) < len(changed)]
        return sets

    def _most_promising(self, sets: Indices, estimates: Floats, is_first: bool) -> Indices:
        """The estimates' favourites, but spread over the features, since they may be wrong."""
        order = np.argsort(-estimates, kind="stable")
        ranks = _rank_within(self._keys(sets[order]))
        if is_first:
            # The best of each feature come first. The leading features' other values fill up.
            ranks = np.minimum(ranks, MOVES_PER_FEATURE)
        return order[np.argsort(ranks, kind="stable")[:JUDGED]]

    def _best(self, options: list[Indices]) -> list[Indices]:
        """Fewest changes first and then shortest, without any that holds an earlier one."""
        kept: list[Indices] = []
        for option in sorted(
            options, key=lambda o: ((o != NO_MOVE).sum(), self._near.distance[o].sum())
        ):
            kept += list(self._without_supersets(option[None], kept))
        return kept

    def _shortened(self, valid: Indices) -> Indices:
        """The nearest of these options, with each change made as small as still works."""
        near = self._near
        valid = valid[np.argsort(near.distance[valid].sum(1), kind="stable")]
        distinct = valid[_rank_within(self._keys(valid)) == 0]
        options: Indices = distinct[: self._query.count + SPARE_OPTIONS]
        for place in range((options != NO_MOVE).sum(1).max(initial=0)):
            nearer = [self._nearer_moves(move) for move in options[:, place]]
            # Each round narrows the range between a value that fails and one that works.
            while any(map(len, nearer)):
                picks = [_spread(len(moves)) for moves in nearer]
                owners = np.repeat(np.arange(len(options)), list(map(len, picks)))
                trials = options[owners]
                trials[:, place] = np.concatenate(
                    [m[p] for m, p in zip(nearer, picks, strict=True)]
                )
                works = self._margins(trials) > MIN_MARGIN
                for owner, tried in enumerate(picks):
                    ends = [-1, *tried, len(nearer[owner])]
                    first = int(np.append(works[owners == owner], True).argmax())
                    if first < len(tried):
                        options[owner, place] = nearer[owner][tried[first]]
                    nearer[owner] = nearer[owner][ends[first] + 1 : ends[first + 1]]
        return options

    def _nearer_moves(self, move: int) -> Indices:
        """The smaller changes of the same feature, in the same direction, smallest first."""
        near = self._near
        moves = near.moves[self._feature[near.moves] == self._feature[move]]
        is_opposite = near.step[moves] * near.step[move] < 0
        moves = moves[(near.distance[moves] < near.distance[move]) & ~is_opposite]
        return np.take(moves, np.argsort(near.distance[moves], kind="stable"))

    def _minimal(self, options: Indices) -> Indices:
        """These options, less every change that they work without."""
        minimal: Indices = options[(options != NO_MOVE).sum(1) == 1]
        options = options[(options != NO_MOVE).sum(1) > 1]
        while len(options):
            owners, places = (options != NO_MOVE).nonzero()
            trials = options[owners]
            trials[np.arange(len(trials)), places] = NO_MOVE
            works = self._margins(trials) > -MIN_MARGIN
            minimal = np.concatenate([minimal, np.delete(options, owners[works], 0)])
            smaller = trials[works][_rank_within(owners[works]) == 0]
            smaller = smaller[(smaller != NO_MOVE).any(1) & self._is_allowed(smaller)]
            options = smaller[self._margins(smaller) > MIN_MARGIN]
        return minimal


def _spread(count: int) -> Indices:
    """A few evenly spaced indices below `count`, or all of them."""
    if count <= SHORTER_VALUES:
        return np.arange(count)
    return np.linspace(0, count, SHORTER_VALUES + 2).astype(np.intp)[1:-1]


def _row_ids(rows: Indices) -> Indices:
    """A number for each row, which equal rows share. It is a hash, for speed."""
    ids: Indices = (rows * np.cumprod(np.full(rows.shape[1], 1_000_003))).sum(1)
    return ids


def _rank_within(groups: Indices) -> Indices:
    """For each entry, how many earlier entries are in its group."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), np.intp)
    ranks[order] = np.arange(len(groups)) - groups[order].searchsorted(groups[order])
    return ranks
