"""A version's report, with its name, number and digest filled in.

The stored page cannot hold them. The digest covers that page, and the same training must give the
same bytes under any name and number.
"""

import re
from html import escape
from pathlib import Path

from invase_service.bundle.folder import MANIFEST, REPORT, read_file
from invase_service.bundle.manifest import Manifest
from invase_service.errors import BundleError, InvaseError, printable

# Older reports have no such paragraph after their title.
_PLACE = re.compile(rb'(?<=</h1>)(\s*<p id="identity".*?</p>)?', re.DOTALL)


def check_page_path(path: Path) -> None:
    """Before the work is done. It also keeps a page from replacing data, or part of a bundle."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InvaseError("The report is a web page, so name a file that ends in .html.")
    if path.name == REPORT and path.with_name(MANIFEST).exists():
        raise InvaseError(f"{path} is part of a version, and must not change. Name another file.")


def named_report(folder: Path, manifest: Manifest, name: str, version: str, digest: str) -> bytes:
    if REPORT not in manifest.files:
        raise BundleError(f"{folder} was written without a report. Train it again to get one.")
    name, version = (escape(printable(text, 255)) for text in (name, version))
    identity = (
        f'\n<p id="identity">Model <strong>{name}</strong>, version <strong>{version}</strong>'
        f"<br>Digest (a fingerprint of its files) <code>{digest}</code></p>"
    )
    if manifest.reworded:
        earlier = escape(printable(manifest.reworded.version))
        identity = identity.removesuffix("</p>") + (
            f"<br>It has the networks of version {earlier} with a new wording. This report was "
            "made in training, so its labels, groups and withheld columns are the old ones.</p>"
        )
    return _PLACE.sub(lambda _: identity.encode(), read_file(folder, manifest, REPORT), count=1)
