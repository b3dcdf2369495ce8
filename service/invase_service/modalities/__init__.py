"""The modalities, each under the name that a manifest gives it."""

from invase_service.modalities.image.modality import ImageModality
from invase_service.modalities.modality import Modality
from invase_service.modalities.table.modality import TableModality
from invase_service.modalities.text.modality import TextModality

MODALITIES: dict[str, type[Modality]] = {
    "table": TableModality,
    "image": ImageModality,
    "text": TextModality,
}
