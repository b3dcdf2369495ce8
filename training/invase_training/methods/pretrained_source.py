"""Where pretrained weights come from, and the licence files that a bundle carries with them."""

import hashlib
import os
import re
from importlib import resources
from pathlib import Path

from huggingface_hub import errors, hf_hub_download

from invase_service.bundle.folder import sha256
from invase_service.bundle.manifest import PretrainedWeights
from invase_service.errors import printable
from invase_training.core.progress import say
from invase_training.core.settings import BACKBONE

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
LICENCE_FILE, NOTICE_FILE = "backbone.LICENSE", "backbone.NOTICE"
# The defaults' commits, so that a later upload under their names cannot change a result.
_PINNED = {
    BACKBONE: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    ENCODER: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
# The model cards of both pinned commits name this licence, and neither commit holds its text.
_APACHE = "apache-2.0"
_CARD_LICENCE = re.compile(r"^license:\s*(?:[-\[]\s*)?[\"']?([\w.+-]+)", re.MULTILINE)


class PretrainedSource:
    """A local folder, or one commit of a model on Hugging Face."""

    def __init__(self, name: str, first_file: str) -> None:
        """Fetching `first_file` resolves the commit, from which all other files then come."""
        self.name, self._is_local = name, Path(name).is_dir()
        self.revision = None if self._is_local else _PINNED.get(name)
        if not self._is_local:
            self.revision = self.file(first_file).parent.name
        self.short_name = printable(os.path.basename(os.path.abspath(name)), 255)

    def file(self, name: str) -> Path:
        if self._is_local:
            return Path(self.name, name)
        return Path(hf_hub_download(self.name, name, revision=self.revision))

    def attribution(self) -> tuple[PretrainedWeights, dict[str, bytes]]:
        """The manifest's record of the weights, and the files to copy into the bundle."""
        licence: str | None = _APACHE
        text = upstream_notice = b""
        if self._is_local or self.name not in _PINNED:
            front_matter = self._read("README").decode(errors="replace").partition("\n---")[0]
            licence = found[1] if (found := _CARD_LICENCE.search(front_matter)) else None
            text, upstream_notice = self._read("LICENSE", "LICENCE"), self._read("NOTICE")
        if not text and licence == _APACHE:
            text = resources.files(__package__).joinpath(f"{_APACHE}.txt").read_bytes()
        record = PretrainedWeights(
            name=self.short_name if self._is_local else self.name,
            revision=self.revision,
            sha256=self._hash() if self._is_local else None,
            license=licence,
        )
        origin = (
            f"a local folder, SHA-256 {record.sha256}"
            if self._is_local
            else f"Hugging Face, revision {record.revision}"
        )
        notice = (
            f"This bundle contains pretrained weights from {record.name} ({origin}).\n"
            "They were modified: parts were left out, and the rest was rescaled or quantised and "
            "converted to ONNX.\n"
            f"Licence named by the model card: {licence or 'none found'}.\n"
            + (f"The licence is in {LICENCE_FILE}.\n" if text else "No licence text was found.\n")
        )
        if not text:
            say(
                f"Warning: no licence text was found for the backbone {record.name}, whose weights "
                "the bundle copies. Check its terms before you share the bundle."
            )
        files = {LICENCE_FILE: text, NOTICE_FILE: notice.encode() + upstream_notice}
        return record, {name: content for name, content in files.items() if content}

    def _read(self, *stems: str) -> bytes:
        """The first of these optional files that exists, with any usual suffix."""
        for name in (stem + suffix for stem in stems for suffix in (".md", "", ".txt")):
            try:
                return self.file(name).read_bytes()
            except (OSError, errors.EntryNotFoundError):
                continue
        return b""

    def _hash(self) -> str:
        """Of the lines that `sha256sum` prints for the folder's JSON and safetensors files."""
        lines = ""
        for path in sorted(Path(self.name).iterdir()):
            if path.suffix in (".json", ".safetensors") and path.is_file():
                with path.open("rb") as file:
                    lines += f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n"
        return sha256(os.fsencode(lines))
