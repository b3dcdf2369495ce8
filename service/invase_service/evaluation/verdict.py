"""The overall verdict on training's findings, for the report, the summary and `--strict`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from invase_service.bundle.audit_records import RatedFinding

_EXPLANATION_CODES = {"leak", "poor_fidelity"}


class Verdict(NamedTuple):
    level: Literal["good", "doubt", "bad"]
    headline: str


def serious(findings: Sequence[RatedFinding]) -> list[RatedFinding]:
    return [finding for finding in findings if finding.seriousness == "serious"]


def verdict(findings: Sequence[RatedFinding]) -> Verdict:
    if codes := {finding.code for finding in serious(findings)}:
        if codes <= _EXPLANATION_CODES:
            return Verdict("bad", "Do not rely on these explanations.")
        return Verdict("bad", "Do not rely on this model.")
    if any(finding.seriousness == "caution" for finding in findings):
        return Verdict("doubt", "Weigh the cautions before you rely on this model.")
    if findings:
        return Verdict("doubt", "The audit found nothing wrong, but had little to go on.")
    return Verdict("good", "The audit found nothing wrong.")
