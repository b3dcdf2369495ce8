"""Finding columns that switch the rule.

A switch may gain little itself, so a greedy selector takes it late. Taken first, it would spare the
features of the rule that does not apply.
"""

import torch
from sklearn.tree import DecisionTreeRegressor
from torch import Tensor

# The tree has at most this many leaves, each with this share of the rows or more.
MOST_RULES, LEAST_RULE_SHARE = 7, 0.03
# A feature counts as needed where its gain repays the penalty, and as idle at this share of that.
IDLE_SHARE = 0.02
# A split must explain this much variance in which features are needed, summed over the features.
LEAST_EXPLAINED = 0.03
# In log gain: enough to come before any feature that is no switch, or a later one.
PRECEDENCE = 20.0


def propose_switches(codes: Tensor, gains: Tensor, penalty: float) -> Tensor:
    """Each column's precedence, from a tree that tells which features each row needs."""
    needed = 1 - (gains / penalty).clamp(IDLE_SHARE, 1).log() / torch.tensor(IDLE_SHARE).log()
    tree = DecisionTreeRegressor(
        max_leaf_nodes=MOST_RULES,
        min_samples_leaf=LEAST_RULE_SHARE,
        min_impurity_decrease=LEAST_EXPLAINED / gains.shape[1],
        random_state=0,
    ).fit(codes.numpy(), needed.numpy())
    # Nodes are numbered as they were made, so an outer switch comes before those inside it.
    columns = list(dict.fromkeys(column for column in tree.tree_.feature.tolist() if column >= 0))
    precedence = torch.zeros(gains.shape[1])
    precedence[columns] = PRECEDENCE * torch.arange(len(columns), 0, -1)
    return precedence
