"""Tests whether the deployed model's predictions still come from the model that was explained."""

from collections import Counter

from scipy import stats

from invase_service.arrays import Floats
from invase_service.bundle.audit_records import Finding
from invase_service.engine.agreement import Check, differences
from invase_service.engine.engine import Engine
from invase_service.evaluation.degradation import SIGNIFICANCE_LEVEL
from invase_service.evaluation.results import PredictionCheck, PredictionComparison

CHECK_TITLES: dict[Check, str] = {
    "mismatch": "differ from the model in the bundle",
    "distance": "are unusually far from the surrogate's",
    "label": "have another label than the surrogate's",
}


class ModelChange:
    """Counts, batch by batch, the rows whose supplied prediction disagrees with the bundle's."""

    def __init__(self, engine: Engine) -> None:
        self._target, self._agreement = engine.manifest.target, engine.agreement
        self._rows, self._total_difference = 0, 0.0
        self._disagreeing: Counter[Check] = Counter()

    def add(self, supplied: Floats, own: Floats) -> None:
        self._rows += len(own)
        self._total_difference += float(differences(self._target, supplied, own).max(1).sum())
        for check, rows in self._agreement.disagreements(supplied, own).items():
            self._disagreeing[check] += int(rows.sum())

    def result(self) -> PredictionComparison:
        levels, checks = self._agreement.levels, {}
        for check, level in levels.items():
            count = self._disagreeing[check]
            p_value = stats.binom.sf(count - 1, self._rows, level.limit)
            checks[check] = PredictionCheck(
                rows=count,
                share=count / self._rows,
                audited_share=level.audited,
                limit=level.limit,
                changed=bool(p_value < SIGNIFICANCE_LEVEL / len(levels)),
            )
        mean = self._total_difference / self._rows
        return PredictionComparison(mean_difference=mean, checks=checks)

    def findings(self) -> list[Finding]:
        checks = self.result().checks
        if not checks:
            cause = "This bundle learnt from labels, and not from your model"
            if self._target.imitates_model:
                cause = "This bundle does not record how well it agreed with your model"
            message = (
                f"{cause}, so a change of that model cannot be seen. "
                "Train it with --model or --predictions to check that."
            )
            return [Finding(code="partly_checked", message=message)]
        if changed := {name: check for name, check in checks.items() if check.changed}:
            message = (
                f"The supplied predictions are not those of the model that was explained: "
                f"{_describe(changed)}. The reasons may be wrong for them, so train again on the "
                "deployed model."
            )
            return [Finding(code="model_changed", message=message)]
        # The model in a bundle should match in every row, so even one is worth a note.
        doubtful = {
            name: check
            for name, check in checks.items()
            if check.share > (0 if name == "mismatch" else check.limit)
        }
        if doubtful:
            message = (
                f"Of the supplied predictions, {_describe(doubtful)}. "
                "That is too few rows to show that the model has changed."
            )
            return [Finding(code="predictions_unsure", message=message)]
        return []


def _describe(checks: dict[Check, PredictionCheck]) -> str:
    return "; ".join(
        f"{check.rows:,} ({check.share:.1%}) {CHECK_TITLES[name]}" for name, check in checks.items()
    )
