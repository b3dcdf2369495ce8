"""Every single change that a query allows, ready for the networks and the user model."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from invase_service.arrays import Floats, Indices, Inputs, Mask
from invase_service.bundle.manifest import Manifest
from invase_service.counterfactuals.candidates import candidates, percentile
from invase_service.counterfactuals.request import Constraint
from invase_service.data.batch import Batch
from invase_service.engine.warnings import Warnings
from invase_service.modalities.table.encoding import EncodedTable, is_special
from invase_service.modalities.table.modality import TableModality
from invase_service.user_models.runtimes import Columns

# A feature offers at most this many values, and fewer if all would come to more than the total.
MAX_VALUES, MIN_VALUES, MAX_MOVES = 60, 4, 2500
# In a set of moves, this fills the unused places.
NO_MOVE = -1


class Space:
    """A move gives one feature one new value. The arrays have an entry for each move.

    Each also has a last entry for `NO_MOVE`, whose feature is one past the real ones.
    """

    def __init__(
        self, manifest: Manifest, table: TableModality, constraints: Sequence[Constraint]
    ) -> None:
        self.manifest, self.table, features = manifest, table, manifest.features
        free = sum(
            f.matters and c.change != "fixed" for f, c in zip(features, constraints, strict=True)
        )
        most = min(MAX_VALUES, max(MIN_VALUES, MAX_MOVES // max(1, free)))
        offered = [candidates(f, c, most) for f, c in zip(features, constraints, strict=True)]
        sizes = list(map(len, offered))
        self.values = [value for values in offered for value in values]
        self.feature = np.append(np.repeat(np.arange(len(features)), sizes), len(features))
        self.position = np.concatenate([*map(np.arange, sizes), [0]])
        """The move's index among its feature's."""
        # They are read as a request is, so the values that are returned are those that were tried.
        rows = max(1, *sizes)
        padded = [
            [*values, *[f.example] * (rows - len(values))]
            for f, values in zip(features, offered, strict=True)
        ]
        read = table.encoder.encode(Batch(padded), Warnings())
        at = self.position, self.feature % len(features)
        self.code, self.number = read.codes[at], self.numbers(read)[at]
        self.percentile = self.percentiles(read)[at]
        self.is_ordered = np.array([f.categories is None for f in features])[at[1]]
        self.direction = np.array([{"up": 1, "down": -1}.get(c.change, 0) for c in constraints])[
            at[1]
        ]
        self.is_usable = self.feature < len(features)
        self.user_inputs: Columns = []
        if table.user_model:
            self.user_inputs, invalid = table.user_model.to_inputs(read.read)
            self.is_usable &= ~invalid[:, np.argsort(table.user_model.positions)][at]

    def numbers(self, table: EncodedTable) -> Floats:
        """[rows, features]: NaN for a category, a missing value or a special value."""
        numbers = np.full(table.codes.shape, np.nan)
        for at, feature in enumerate(self.manifest.features):
            if feature.categories is None:
                numbers[:, at] = table.read[at]
                for special in feature.special:
                    numbers[is_special(numbers[:, at], special), at] = np.nan
        return numbers

    def percentiles(self, table: EncodedTable) -> Floats:
        columns = zip(self.manifest.features, self.numbers(table).T, strict=True)
        return np.stack([percentile(f, x) if f.percentiles else x for f, x in columns], 1)

    @cached_property
    def unseen_pairs(self) -> Indices:
        """[4, pairs]: two features, each with a code, that training never saw together."""
        return np.array(self.manifest.unseen_pairs, np.intp).reshape(-1, 4).T


class Neighbourhood:
    """One instance in a `Space`. It scores changed copies, each given as a row of moves."""

    def __init__(
        self,
        space: Space,
        codes: Inputs,
        numbers: Floats,
        percentiles: Floats,
        user_inputs: Columns,
    ) -> None:
        self.space, self._codes, self._user_inputs = space, codes, user_inputs
        features = space.feature % len(codes)
        self.step = space.number - numbers[features]
        """How far each move changes its number, or NaN if that has no meaning."""
        is_new = np.where(space.is_ordered, self.step != 0, space.code != codes[features])
        obeys = (space.direction == 0) | (space.direction * self.step > 0)
        self.moves: Indices = np.flatnonzero(space.is_usable & is_new & obeys)
        # A change without a size, such as to another category, is as far as any can be.
        self.distance = np.nan_to_num(abs(space.percentile - percentiles[features]), nan=1)
        # Of values in one percentile, the nearer is better.
        size = np.nan_to_num(abs(self.step))
        self.distance += 1e-6 * size / np.where(size > 0, size + abs(space.number), 1)
        self.distance[NO_MOVE] = 0

    def codes(self, sets: Indices) -> Inputs:
        codes = np.tile(np.append(self._codes, 0), (len(sets), 1))
        codes[np.arange(len(sets))[:, None], self.space.feature[sets]] = self.space.code[sets]
        return codes[:, :-1]

    def estimated(self, sets: Indices) -> Floats:
        """The baseline network's predictions, which are cheap."""
        table, target = self.space.table, self.space.manifest.target
        starts = range(0, len(sets), table.chunk_rows)
        chunks = (
            table.encoder.impute(self.codes(sets[at : at + table.chunk_rows])) for at in starts
        )
        outputs = np.concatenate([table.full(np.ascontiguousarray(chunk)) for chunk in chunks])
        return outputs.astype(np.float64) * target.scale + target.centre

    def exact(self, sets: Indices) -> Floats:
        """The full model's predictions, with NaN where it gives none."""
        space, model = self.space, self.space.table.user_model
        if model is None:
            return self.estimated(sets)
        chosen = np.full((len(self._codes) + 1, len(sets)), NO_MOVE)
        chosen[space.feature[sets], np.arange(len(sets))[:, None]] = space.position[sets]
        # The instance's own value comes last, where NO_MOVE finds it.
        columns = zip(space.user_inputs, self._user_inputs, model.positions, strict=True)
        return model.outputs([np.concatenate([new, own])[chosen[at]] for new, own, at in columns])

    def is_usual(self, sets: Indices) -> Mask:
        """Whether each makes no combination of categories that training never saw."""
        first, first_code, second, second_code = self.space.unseen_pairs
        is_new = (self._codes[first] != first_code) | (self._codes[second] != second_code)
        if not is_new.any():
            return np.ones(len(sets), bool)
        codes = self.codes(sets)
        unseen = (codes[:, first] == first_code) & (codes[:, second] == second_code) & is_new
        return np.asarray(~unseen.any(1))
