"""Training INVASE models. Needs the `train` extra."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from invase_training.api import train

__all__ = ["train"]


def __getattr__(name: str) -> Any:
    # The `invase` command imports this package for `train`'s options, even where torch is absent.
    if name == "train":
        from invase_training.api import train

        return train
    raise AttributeError(name)
