"""What training needs to know of a user model that goes into the bundle, whatever its library."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from invase_service.arrays import Floats
from invase_service.bundle.audit_records import Finding
from invase_service.bundle.manifest import Label
from invase_service.errors import InvaseError, printable
from invase_service.user_models.layout import Library, ModelInput, ModelLayout, Scores
from invase_service.user_models.runtimes import RUNTIMES, Columns, Runtime
from invase_training.core.settings import Task
from invase_training.data.raw import RawTable
from invase_training.user_model.categories import Categories


class SavedModel(ABC):
    library: ClassVar[Library]
    content: bytes
    """The file, as the bundle will hold it."""
    runtime: Runtime
    findings: list[Finding]
    """What had to be assumed about it."""
    is_regressor = False
    """Whether it says so itself, so that the true labels need not be consulted."""

    def _load(self, content: bytes, path: str) -> None:
        self.content, self.findings = content, []
        try:
            self.runtime = RUNTIMES[self.library](content)
        except InvaseError:
            raise
        # The libraries' errors share no base class but this one.
        except Exception as error:
            name = "onnxruntime" if self.library == "onnx" else self.library
            cause = printable(" ".join(str(error).partition("Stack trace:")[0].split()), 400)
            raise InvaseError(f"--model: {name} cannot load {path}: {cause}") from None

    @abstractmethod
    def inputs(
        self, table: RawTable, ignored: Mapping[str, str], named: Sequence[str]
    ) -> list[ModelInput]:
        """Its inputs, matched to the table's columns. `named` is what --model-input said."""

    @abstractmethod
    def categories(
        self, table: RawTable, inputs: list[ModelInput], given: Categories, raw: Sequence[str]
    ) -> Categories:
        """The columns that it takes as codes. The user named those in `given`.

        The user also said that the columns in `raw` go in as they are.
        """

    @abstractmethod
    def layout(self, inputs: list[ModelInput], categories: Categories) -> ModelLayout:
        """A layout that can run it. The width and the meaning of its scores are set later."""

    @abstractmethod
    def meaning(self, layout: ModelLayout, columns: Columns, scores: Floats, task: Task) -> Scores:
        """What its scores for these columns mean. Rejects all but classes or a single value."""

    @abstractmethod
    def classes(self) -> list[Label]:
        """The names of its classes, if it has them."""
