"""Types for workbook cells that say more than their plain value does."""

# What a formula gives when it fails. A CSV export holds the same words.
FORMULA_ERRORS = frozenset(
    {"#ref!", "#div/0!", "#value!", "#name?", "#num!", "#null!", "#spill!", "#calc!"}
)


class Percentage(float):
    """A number that is formatted as a percentage. The cell that shows 12% holds 0.12."""


class Unescaped(str):
    """Text that was saved with escapes such as `_x000D_`, which older bundles learnt as written."""

    saved: str


class Uncalculated(str):
    """The address of a formula with no cached result. It is an error only in a data row."""
