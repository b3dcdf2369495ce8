"""Finding switches: columns that determine which other features matter.

A switch may gain little itself, so a greedy selector takes it late. Taking it first avoids
selecting the features of a rule that does not apply.
"""

import torch
from sklearn.tree import DecisionTreeRegressor
from torch import Tensor

# The tree has at most this many leaves, each with this share of the rows or more.
MAX_LEAVES, MIN_LEAF_SHARE = 7, 0.03
# A feature is needed where its gain exceeds the penalty, and irrelevant at this fraction of it.
IRRELEVANT_SHARE = 0.02
# A split must explain this much variance in which features are needed, summed over the features.
MIN_EXPLAINED = 0.03
# In log gain: enough to rank ahead of any ordinary feature or later switch.
PRECEDENCE = 20.0


def propose_switches(codes: Tensor, gains: Tensor, penalty: float) -> Tensor:
    """Each column's precedence, from a decision tree that predicts which features a row needs."""
    needed = (
        1
        - (gains / penalty).clamp(IRRELEVANT_SHARE, 1).log() / torch.tensor(IRRELEVANT_SHARE).log()
    )
    tree = DecisionTreeRegressor(
        max_leaf_nodes=MAX_LEAVES,
        min_samples_leaf=MIN_LEAF_SHARE,
        min_impurity_decrease=MIN_EXPLAINED / gains.shape[1],
        random_state=0,
    ).fit(codes.numpy(), needed.numpy())
    # Nodes are numbered as they were made, so an outer switch comes before those inside it.
    columns = list(dict.fromkeys(column for column in tree.tree_.feature.tolist() if column >= 0))
    precedence = torch.zeros(gains.shape[1])
    precedence[columns] = PRECEDENCE * torch.arange(len(columns), 0, -1)
    return precedence
