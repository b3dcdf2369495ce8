"""Which version of a model is the default, once one has been promoted."""

from pathlib import Path
from typing import Annotated

from pydantic import StringConstraints, ValidationError

from invase_service.bundle.audit_records import Record
from invase_service.bundle.folder import VERSION
from invase_service.errors import BundleError

PROMOTED = "promoted.json"
Number = Annotated[str, StringConstraints(pattern=f"^{VERSION.pattern}$")]


class Promotion(Record):
    version: Number
    fallbacks: list[Number] = []
    """Lower versions that have been the default, highest first. One that waits is never here."""

    @property
    def order(self) -> list[str]:
        return [self.version, *self.fallbacks]


def read_promotion(model: Path) -> Promotion | None:
    """None where the default is the highest version."""
    try:
        return Promotion.model_validate_json((model / PROMOTED).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValidationError):
        raise BundleError(
            f"{model / PROMOTED} is damaged or unreadable. Run `invase promote` again."
        ) from None


def next_promotion(model: Path, version: str, existing: list[str]) -> Promotion:
    try:
        now = read_promotion(model)
        earlier = now.order if now else existing
    except BundleError:
        earlier = []
    return Promotion(version=version, fallbacks=[v for v in earlier if int(v) < int(version)])


def absent(model: Path | str, promotion: Promotion) -> BundleError:
    return BundleError(f"Version {promotion.version} is promoted, but {model} does not hold it.")
