"""The zip archive of an xlsx workbook that has one sheet (ECMA-376, SpreadsheetML)."""

import tempfile
from collections.abc import Iterable
from typing import IO
from xml.sax.saxutils import quoteattr
from zipfile import ZIP64_LIMIT, ZIP_DEFLATED, ZipFile

from invase_service.runtime.cancellation import checkpoint

HEADER_STYLE = 1
_FIRST_NUMBER_STYLE = 2
# Lower ids belong to Excel's built-in number formats.
_FIRST_FORMAT_ID = 164
_COPIED_BYTES = 1 << 19

_DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f"{_SCHEMAS}/spreadsheetml/2006/main"
_RELATIONSHIPS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_MEDIA = "application/vnd.openxmlformats"


class Styles(dict[str, str]):
    """Maps a number format to the attribute that gives a cell that format, adding it if new."""

    def __missing__(self, number_format: str) -> str:
        self[number_format] = f' s="{_FIRST_NUMBER_STYLE + len(self)}"'
        return self[number_format]

    def to_xml(self) -> str:
        codes = dict(enumerate(self, _FIRST_FORMAT_ID))
        formats = [f'<numFmt numFmtId="{n}" formatCode={quoteattr(c)}/>' for n, c in codes.items()]
        font = '<sz val="11"/><name val="Calibri"/><family val="2"/>'
        fills = [f'<fill><patternFill patternType="{p}"/></fill>' for p in ("none", "gray125")]
        style = '<xf numFmtId="{}" fontId="{}" fillId="0" borderId="0" {}/>'.format
        styles = [style(0, 0, 'xfId="0"'), style(0, 1, 'xfId="0" applyFont="1"')]
        styles += [style(n, 0, 'xfId="0" applyNumberFormat="1"') for n in codes]
        lists = {
            "numFmts": formats,
            "fonts": [f"<font>{font}</font>", f"<font><b/>{font}</font>"],
            "fills": fills,
            "borders": ["<border><left/><right/><top/><bottom/><diagonal/></border>"],
            "cellStyleXfs": [style(0, 0, "")],
            "cellXfs": styles,
            "cellStyles": ['<cellStyle name="Normal" xfId="0" builtinId="0"/>'],
        }
        body = "".join(f'<{t} count="{len(x)}">{"".join(x)}</{t}>' for t, x in lists.items() if x)
        return f'<styleSheet xmlns="{_MAIN}">{body}</styleSheet>'


def write_package(content: Iterable[str], styles: Styles, file: IO[bytes]) -> None:
    """`content` is the XML inside the worksheet element. It may add to `styles` as it is read."""
    # Some spreadsheet programs reject Zip64, so the sheet's size must be known to avoid it.
    with tempfile.TemporaryFile() as sheet:
        sheet.write(f'{_DECLARATION}<worksheet xmlns="{_MAIN}">'.encode())
        sheet.writelines(piece.encode() for piece in content)
        sheet.write(b"</worksheet>")
        is_large = sheet.tell() > ZIP64_LIMIT
        sheet.seek(0)
        with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
            for name, xml in _small_parts(styles).items():
                archive.writestr(name, _DECLARATION + xml)
            with archive.open("xl/worksheets/sheet1.xml", "w", force_zip64=is_large) as part:
                while block := sheet.read(_COPIED_BYTES):
                    checkpoint()
                    part.write(block)


def _small_parts(styles: Styles) -> dict[str, str]:
    kinds = {"workbook": "sheet.main", "worksheets/sheet1": "worksheet", "styles": "styles"}
    overrides = "".join(
        f'<Override PartName="/xl/{part}.xml" '
        f'ContentType="{_MEDIA}-officedocument.spreadsheetml.{kind}+xml"/>'
        for part, kind in kinds.items()
    )
    return {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
        f'<Default Extension="rels" ContentType="{_MEDIA}-package.relationships+xml"/>'
        f'<Default Extension="xml" ContentType="application/xml"/>{overrides}</Types>',
        "_rels/.rels": _relationships(officeDocument="xl/workbook.xml"),
        "xl/workbook.xml": f'<workbook xmlns="{_MAIN}" xmlns:r="{_RELATIONSHIPS}">'
        "<bookViews><workbookView/></bookViews>"
        '<sheets><sheet name="Explained" sheetId="1" r:id="rId1"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": _relationships(
            worksheet="worksheets/sheet1.xml", styles="styles.xml"
        ),
        "xl/styles.xml": styles.to_xml(),
    }


def _relationships(**targets: str) -> str:
    items = "".join(
        f'<Relationship Id="rId{number}" Type="{_RELATIONSHIPS}/{kind}" Target="{target}"/>'
        for number, (kind, target) in enumerate(targets.items(), 1)
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{items}</Relationships>'
