"""A teacher that sees each part of a date or a text as a column of its own."""

from dataclasses import replace

from torch import Tensor

from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.teacher.ensemble import Ensemble
from invase_training.nn.tabular.embedding import unpack


class UnpackedEnsemble:
    def __init__(self, table: TrainingTable) -> None:
        self._digits, columns = unpack(table.columns)
        self._teacher = Ensemble(replace(table, codes=self._digits(table.codes), columns=columns))

    def __call__(self, codes: Tensor) -> Tensor:
        return self._teacher(self._digits(codes))

    def columns(self) -> set[int]:
        return {int(self._digits.owners[digit]) for digit in self._teacher.columns()}
