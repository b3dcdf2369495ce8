"""A `StepSelector` as an ONNX loop, which takes most of the time of an explanation.

Everything before the gate is linear in the shown values. So the state of a row is the gate's two
inputs and the scores' linear part, and a step adds one precomputed term to it.

A row alone costs time for each operator, and a batch for each number, so each has its own loop.
Both do the same arithmetic, and give the same bits.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from onnx import TensorProto

from invase_training.nn.onnx_graph import Graph

if TYPE_CHECKING:
    from invase_training.methods.table.selector.steps import StepSelector

# Probabilities decrease by at least this much a step, so that six decimals preserve their order.
# It is a power of two, whose sums are exact.
# The minimum probability leaves room for every step to stay above 0.
MIN_DECREASE, MIN_PROBABILITY = 2.0**-18, 5e-4
SPAN = 1 - 2 * MIN_PROBABILITY
# Subtracted from the score of a feature that is already shown.
MASK_OFFSET = 1e4
# min(score + priority, this × score) adds the priority to positive scores, and keeps the order of
# the others.
_STEEP = 2.0**40


class SelectorGraph:
    def __init__(self, graph: Graph, selector: "StepSelector") -> None:
        self._graph, self._selector, self._columns = graph, selector, selector.columns
        body, lookup = selector.body, selector.lookup
        layers = [*body.gates, *body.values, body.last]
        weight = torch.cat([layer.get_parameter("weight") for layer in layers])
        bias = torch.cat([layer.get_parameter("bias") for layer in layers])
        self._sizes = [len(layer.get_parameter("bias")) for layer in layers]
        self._start = (weight @ body.first.bias + bias)[None]
        self._start[0, -self._columns :] += selector.start - math.log(selector.penalty)

        # onnxruntime constant-folds this table on loading, so the file stays small.
        projection, terms = graph.op("Transpose", weight), []
        weights = body.first.weight.T.split(lookup.channels)
        for digit, vectors in enumerate(lookup.vectors.tensor_split(lookup.offsets[1:])):
            own = graph.op("MatMul", weights[lookup.digits.owners[digit]], projection)
            shown = torch.zeros(len(bias))
            if digit < self._columns:
                shown[digit - self._columns] = -MASK_OFFSET
            terms.append(graph.op("Gemm", vectors, own, shown))
        self._table = graph.op("Concat", *terms, axis=0)

    def probabilities(self, codes: str, threshold: str) -> str:
        """`StepSelector.forward`"""
        graph, op = self._graph, self._graph.op
        indices = self._selector.lookup.indices_to_onnx(graph, codes)
        # The score whose probability is the threshold.
        share = op("Clip", op("Sub", threshold, MIN_PROBABILITY), 0.0, SPAN)
        stops = op("Log", op("Div", share, op("Sub", SPAN, share)))
        sigmoids = graph.either(
            op("Equal", op("Size", stops), torch.tensor(1)),
            lambda: self._one_row(indices, stops),
            lambda: self._batch(indices, stops),
        )
        return op("Add", op("Mul", sigmoids, SPAN), MIN_PROBABILITY)

    def _step(self, state: str, level: str) -> tuple[str, str, str]:
        """The scores, the column to show next, and the lowest of the steps' best scores so far."""
        op, selector = self._graph.op, self._selector
        gate, value, linear = self._graph.ops("Split", 3, state, self._sizes, axis=1)
        gated = op("Mul", op("Mul", gate, op("Sigmoid", gate)), value)
        scores = op("Gemm", gated, selector.body.last.weight, linear, transB=1)
        order = op("Min", op("Add", scores, selector.priority), op("Mul", scores, _STEEP))
        best = op("ReduceMax", scores, [1], keepdims=0)
        return scores, op("ArgMax", order, axis=1, keepdims=0), op("Min", level, best)

    def _one_row(self, indices: str, stop: str) -> str:
        graph, op = self._graph, self._graph.op
        terms = self._terms(indices)

        def step(state: str, level: str, _: str) -> list[str]:
            scores, choice, level = self._step(state, level)
            state = op("Add", state, op("Gather", terms, choice))
            return [op("Greater", level, stop), state, level, scores, choice, op("Identity", level)]

        start = self._start, torch.tensor([MASK_OFFSET]), torch.zeros(1, self._columns)
        _, _, scores, choices, levels = graph.loop(step, self._columns, *start, scans=2)
        decreases = MIN_DECREASE * torch.arange(1.0, self._columns + 1)[:, None]
        taken = op("Slice", decreases, [0], op("Shape", levels, end=1))
        levels = op("Sub", op("Sigmoid", levels), taken)
        offered = op("Min", op("Transpose", op("Sigmoid", scores)), op("Gather", levels, [-1]))
        return op("Transpose", op("ScatterElements", offered, choices, levels))

    def _batch(self, indices: str, stops: str) -> str:
        """A row that has stopped leaves the loop."""
        graph, op, columns = self._graph, self._graph.op, torch.tensor(self._columns)
        term_at = self._term_finder(indices)

        def step(
            last: str, levels: str, decrease: str, rows: str, state: str, level: str, stop: str
        ) -> list[str]:
            """The first three hold every row, and the others only the active rows."""
            scores, choice, level = self._step(state, level)
            cells = op("Add", op("Mul", rows, columns), choice)
            active = op("Squeeze", op("NonZero", op("Greater", level, stop)), [0])
            state = op("Add", op("Gather", state, active), term_at(op("Gather", cells, active)))
            return [
                op("Cast", op("Size", active), to=TensorProto.BOOL),
                op("ScatterND", last, op("Unsqueeze", rows, [1]), scores),
                op("ScatterElements", levels, cells, op("Sub", op("Sigmoid", level), decrease)),
                op("Add", decrease, MIN_DECREASE),
                op("Gather", rows, active),
                state,
                op("Gather", level, active),
                op("Gather", stop, active),
            ]

        stops = op("Reshape", stops, [-1])
        rows = op("Range", torch.tensor(0), op("Size", stops), torch.tensor(1))
        firsts = op("Mul", rows, torch.tensor(0))
        unset = op("Gather", torch.full((1, self._columns), 2.0), firsts)
        level = op("Gather", torch.tensor([MASK_OFFSET]), firsts)
        start = unset, op("Reshape", unset, [-1]), MIN_DECREASE, rows
        state = op("Gather", self._start, firsts)
        scores, levels, *_ = graph.loop(step, self._columns, *start, state, level, stops)
        levels = op("Reshape", levels, op("Shape", unset))
        offered = op("Min", op("Sigmoid", scores), op("ReduceMin", levels, [1]))
        return op("Where", op("Less", levels, unset), levels, offered)

    def _terms(self, indices: str) -> str:
        """A term for each cell, row by row."""
        terms = self._selector.lookup.at_to_onnx(self._graph, self._table, indices)
        return self._graph.op("Flatten", terms, axis=2)

    def _term_finder(self, indices: str) -> Callable[[str], str]:
        """Gives the terms of some cells. If it can, it looks up no others."""
        op = self._graph.op
        if self._selector.lookup.digits.are_packed:
            terms = self._terms(indices)
            return lambda cells: op("Gather", terms, cells)
        flat = op("Reshape", indices, [-1])
        return lambda cells: op("Gather", self._table, op("Gather", flat, cells))
