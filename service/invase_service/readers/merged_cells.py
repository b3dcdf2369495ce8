"""Find a sheet's merged cells, and give their values to the rows that they cover."""

import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

from openpyxl.utils import range_boundaries

from invase_service.readers.grid import is_blank
from invase_service.readers.non_data_rows import Row

_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s[^<>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")
_BLOCK_BYTES, _OVERLAP_BYTES = 1 << 20, 500


class MergedCells:
    """The merged ranges under a sheet's header. Those above it are titles and group headings.

    openpyxl omits them when it streams a sheet, because they are stored after the last row.
    """

    def __init__(self, sheet_xml: IO[bytes], header_row: int) -> None:
        found, block = set(), b""
        while more := sheet_xml.read(_BLOCK_BYTES):
            block = block[-_OVERLAP_BYTES:] + more
            found.update(_MERGE.findall(block))
        self._by_first_row: dict[int, list[tuple[int, int]]] = {}
        self.any_across = False
        for left, top, right, bottom in (range_boundaries(text.decode()) for text in found):
            if top > header_row:
                self._by_first_row.setdefault(top, []).append((left - 1, bottom))
                self.any_across |= right > left

    def fill(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Copy values down, but not across, which would put a footnote in every column."""
        active: dict[int, tuple[int, Any]] = {}
        for number, cells in rows:
            # An empty row is the lower half of a record whose cells are all merged.
            if active and not is_blank(cells):
                active = {at: merge for at, merge in active.items() if merge[0] >= number}
                cells = [active[at][1] if at in active else cell for at, cell in enumerate(cells)]
            for at, bottom in self._by_first_row.get(number, []):
                if at < len(cells):
                    active[at] = bottom, cells[at]
            yield number, cells
