"""The entry point that `invase audit` and `Explainer.audit` share."""

import os
from pathlib import Path
from typing import Any

from invase_service.bundle.report import check_page_path
from invase_service.errors import needs_extra
from invase_service.evaluation.file_audit import audit_data
from invase_service.evaluation.results import FileAudit
from invase_service.loading import Model, load_version, version_folder
from invase_service.readers.source import ReadOptions


def run_audit(
    model: Model,
    data: Any,
    against: str | int | None,
    by: str | None,
    report: str | os.PathLike[str] | None,
    reading: ReadOptions | None = None,
    predictions: Any = None,
) -> FileAudit:
    if report is not None:
        with needs_extra("audit"):
            from invase_service.evaluation.report import file_page
        check_page_path(Path(report))
    other = None if against is None else open_version(model, against)
    audit = audit_data(model, data, other, None if by is None else str(by), reading, predictions)
    if report is not None:
        file_page.write_report(Path(report), model, audit)
    return audit


def open_version(model: Model, version: str | int) -> Model:
    """Another version of the same model."""
    return load_version(version_folder(model.folder.absolute().parent, str(version)))[1]
