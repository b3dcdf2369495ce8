"""A table's networks as they are served: over every column, and giving distributions."""

import torch
from torch import Tensor, nn

from invase_training.core.modality import Network
from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.effects.network import EffectNetwork
from invase_training.methods.table.interfaces import Trained
from invase_training.nn.onnx_graph import Graph
from invase_training.nn.outcomes import Outcome
from invase_training.nn.tabular.gated import ColumnNetwork

CHECKED_ROWS = 512


def served_networks(
    trained: Trained, effects: EffectNetwork, table: TrainingTable
) -> dict[str, Network]:
    codes, used, outcome = table.codes[:CHECKED_ROWS], trained.baseline.used, table.outcome
    scatter, predictor = Scatter(used, codes.shape[1]), ServedPredictor(trained.predictor, outcome)
    whole, masked = {"codes": codes}, {"codes": codes, "mask": torch.rand(codes.shape).round()}
    effect_inputs = {
        "masked": predictor(*masked.values()).detach(),
        "toward": torch.randint(len(effects.base), (len(codes),)),
    }
    stops = {"threshold": torch.rand(len(codes), 1)} if trained.abilities.in_steps else {}
    return {
        "selector": Network(Scattered(trained.selector, scatter), whole | stops),
        "predictor": Network(predictor, masked),
        "baseline": Network(ServedPredictor(trained.baseline, outcome), whole),
        "effects": Network(ServedEffects(effects, scatter), masked | effect_inputs),
    }


def served_shap(network: EffectNetwork, trained: Trained, table: TrainingTable) -> Network:
    codes = table.codes[:CHECKED_ROWS]
    examples = {
        "codes": codes,
        "full": table.outcome.distribution(trained.baseline.outputs(codes)),
        "toward": torch.randint(len(network.base), (len(codes),)),
    }
    return Network(Scattered(network, Scatter(network.lookup.used, codes.shape[1])), examples)


class Scatter(nn.Module):
    """Scatters the used columns' values over all columns, with 0 for those screened out."""

    def __init__(self, used: Tensor, columns: int) -> None:
        super().__init__()
        self.used, self.indices = used, torch.full((columns,), len(used))
        self.indices[used] = torch.arange(len(used))

    def forward(self, values: Tensor) -> Tensor:
        return nn.functional.pad(values, (0, 1)).index_select(1, self.indices)

    def to_onnx(self, graph: Graph, values: str) -> str:
        if self.used.equal(torch.arange(len(self.indices))):
            return values
        return graph.columns(graph.op("Pad", values, [0, 0, 0, 1]), self.indices)


class Scattered(nn.Module):
    """A network that gives a number for each used column, with its output scattered."""

    def __init__(self, network: nn.Module, scatter: Scatter) -> None:
        super().__init__()
        self.network, self.scatter = network, scatter

    def forward(self, *inputs: Tensor) -> Tensor:
        values: Tensor = self.scatter(self.network(*inputs))
        return values

    def to_onnx(self, graph: Graph, *inputs: str) -> str:
        return graph.call(self.scatter, graph.call(self.network, *inputs))


class ServedEffects(nn.Module):
    def __init__(self, network: EffectNetwork, scatter: Scatter) -> None:
        super().__init__()
        self.network, self.scatter = network, scatter

    def forward(self, codes: Tensor, mask: Tensor, masked: Tensor, toward: Tensor) -> Tensor:
        effects: Tensor = self.scatter(
            self.network(codes, masked, toward, mask[:, self.scatter.used])
        )
        return effects

    def to_onnx(self, graph: Graph, codes: str, mask: str, masked: str, toward: str) -> str:
        mask = graph.columns(mask, self.scatter.used)
        return graph.call(self.scatter, graph.call(self.network, codes, masked, toward, mask))


class ServedPredictor(nn.Module):
    def __init__(self, network: ColumnNetwork, outcome: Outcome) -> None:
        super().__init__()
        self.network, self.outcome = network, outcome

    def forward(self, codes: Tensor, mask: Tensor | None = None) -> Tensor:
        used_mask = None if mask is None else mask.index_select(1, self.network.used)
        return self.outcome.distribution(self.network(codes, used_mask))

    def to_onnx(self, graph: Graph, codes: str, mask: str | None = None) -> str:
        used_mask = mask and graph.columns(mask, self.network.used)
        return self.outcome.distribution_to_onnx(graph, graph.call(self.network, codes, used_mask))
