"""Format 1 of `manifest.json`. It is frozen."""

from typing import Any

from invase_service.bundle.manifest import Manifest


def read(fields: dict[str, Any]) -> Manifest:
    """This format names no modality and no abilities, but both follow from what it holds."""
    method, image = fields["settings"]["method"], fields.get("image")
    implied = {
        "input": {"kind": "image", "layout": image} if image else {"kind": "table"},
        "abilities": {
            "any_threshold": method != "l2x",
            "any_mask": method == "staged",
            "reasons": False,
        },
    }
    return Manifest.model_validate(fields | implied)
