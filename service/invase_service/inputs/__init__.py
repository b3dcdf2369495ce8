"""The kinds of input that a model can take, each under the name that a manifest gives it."""

from invase_service.inputs.images.image_input import ImageInput
from invase_service.inputs.kind import InputKind
from invase_service.inputs.tables.table_input import TableInput
from invase_service.inputs.text.text_input import TextInput

KINDS: dict[str, type[InputKind]] = {"table": TableInput, "image": ImageInput, "text": TextInput}
