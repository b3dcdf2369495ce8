"""A teacher that sees each part of a date or a text as a column of its own."""

from dataclasses import replace

from torch import Tensor

from invase_training.tables.layers.embedding import unpack
from invase_training.tables.problem import Problem
from invase_training.tables.teacher.blend import Blend


class UnpackedBlend:
    def __init__(self, problem: Problem) -> None:
        self._digits, columns = unpack(problem.columns)
        self._teacher = Blend(replace(problem, codes=self._digits(problem.codes), columns=columns))

    def __call__(self, codes: Tensor) -> Tensor:
        return self._teacher(self._digits(codes))

    def columns(self) -> set[int]:
        return {int(self._digits.owners[digit]) for digit in self._teacher.columns()}
