"""The hyperparameters of `--method staged`. Each bundle records them in its manifest."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StagedConfig:
    """The fields follow the stages of docs/explanation/algorithm.md.

    A share is a fraction of the information: the mean divergence when every feature is hidden.
    Counts of steps are for 10,000 rows and `--effort 1`.
    """

    # 1. The teacher.
    members: tuple[str, ...] = ("rule", "additive", "trees", "random trees")
    """The kinds of model that cross-validation weights."""
    min_member_weight: float = 0.08
    """A member with a smaller fraction of the weight is not worth its time."""
    rule_terms: int = 16
    """A region whose regression needs more terms is left to the other members."""
    rule_regions: int = 8
    """Each region costs a search of its own, and leaves the others fewer rows."""
    first_cuts_tried: int = 5
    later_cuts_tried: int = 3
    """Trying a cut costs regressions, so only those with the most evidence are tried."""
    rule_min_gain: float = 0.04
    """A cut must add this fraction to what one regression explains in the whole table."""
    tree_learning_rate: float = 0.07
    """A lower rate fits a little better, and needs more rounds."""
    tree_rounds: int = 400
    """The most rounds of boosting. Early stopping usually ends it sooner."""

    # 2. Screening.
    screen_above: int = 32
    """A teacher that reads no more columns than this keeps them all."""
    screened_share: float = 0.01
    """Otherwise the least important are left out, up to this share in total."""
    max_columns: int = 128
    """The most columns that the networks read."""

    # 3. The predictor.
    distillation_rows: int = 40_000
    """Augmented rows bring the real ones up to this number."""
    swap_probability: float = 0.35
    """For each value of an augmented row. More gives rows that are more novel, less realistic."""
    unmasked_rate: float = 0.4
    """The fraction of random masks that hide nothing."""
    thresholds: int = 4
    """Learnt steps in each column's embedding. More follow trees better, and widen the input."""
    predictor_steps: int = 900
    predictor_batch: int = 512
    predictor_decay: float = 0.05
    """Soft targets are less noisy than labels, so this and the effects' weight decay are light."""
    underfit_share: float = 0.02
    """A predictor that is further than this from the teacher trains for `extra_steps` more."""
    extra_steps: int = 1400
    learning_rate: float = 0.01
    """The peak rate of every network."""

    # 4. The selector.
    selector_width: int = 48
    """It runs once for each selected feature, so it is smaller than the predictor."""
    lookahead: float = 0.5
    """The weight in a feature's gain of what it would add last, against what it adds now."""
    round_steps: tuple[int, ...] = (150, 150, 200, 500)
    """Gradient steps in each round of rollouts and fitting."""
    round_rows: int = 3000
    """Each round rolls out this many rows."""
    states_per_row: int = 4
    """The states of each rollout that join the training set."""
    exploration: float = 0.7
    """The standard deviation of noise on log gains in those rollouts, to cover nearby states."""
    selector_batch: int = 256
    selector_decay: float = 0.2
    """Light weight decay in the first rounds gives sharp gains, which reveal switches."""
    last_round_decay: float = 2.0
    """Strong weight decay gives smooth gains, so that two seeds stop at the same steps."""
    importance_power: float = 2.0
    """Features are ordered by gain × importance to this power. No seed affects importance."""
    switch_candidates: int = 10
    """How many columns are tried as switches, which are shown before all others."""
    switch_z_score: float = 3.0
    """A switch must lower both size and objective by this many standard errors."""

    # 5. The penalty.
    tolerance_share: float = 0.02
    """The highest penalty that is considered loses this share."""
    modest_share: float = 0.01
    """Lower penalties are tried down to this share, which the selector is also trained with."""
    free_growth: float = 0.01
    """Still lower ones are tried while each step of √2 lengthens selections by less than this."""

    # 6. Fine-tuning, and the networks that estimate effects.
    tuning_steps: int = 300
    tuning_rate: float = 0.0025
    """A low rate, so that the predictor stays accurate on masks other than the selector's."""
    effect_rows: int = 18_000
    """Many noisy estimates of Shapley values train better than a few exact ones."""
    effect_permutations: int = 8
    effect_steps: int = 900
    shap_steps: int = 1000


CONFIG = StagedConfig()
