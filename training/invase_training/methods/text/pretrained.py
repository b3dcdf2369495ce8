"""A pretrained encoder's tokenizer and subword embeddings. Its other layers are not used."""

from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
import torch
from safetensors import safe_open
from tokenizers import Tokenizer
from torch import Tensor

from invase_service.errors import InvaseError, printable
from invase_service.modalities.text.vocabulary import TOKENIZER_FILE

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# The default encoder's commit, so that a later upload under its name cannot change a result.
_DEFAULT_REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
_WEIGHTS_FILE, _VECTORS = "model.safetensors", "word_embeddings.weight"


@dataclass(frozen=True)
class Pretrained:
    name: str
    tokenizer: bytes
    vectors: Tensor
    """Standardised. Row 0 is zero, for padding, so subword i is at row i + 1."""


def load_pretrained(name: str) -> Pretrained:
    """`name` is a model id on Hugging Face, or a local folder."""
    try:
        tokenizer = _file(name, TOKENIZER_FILE).read_bytes()
        subwords = Tokenizer.from_buffer(tokenizer).get_vocab_size()
        with safe_open(_file(name, _WEIGHTS_FILE), "pt") as weights:
            keys = [key for key in weights.keys() if key.endswith(_VECTORS)]  # noqa: SIM118
            vectors = weights.get_tensor(keys[0]).float() if keys else torch.empty(0)
        if len(vectors) < subwords:
            raise ValueError(f"it has no {_VECTORS} for its tokenizer.")
    # The errors of the hub, of safetensors and of tokenizers share no base class but this one.
    except Exception as error:
        cause = printable(str(error).strip().partition("\n")[0], 200)
        raise InvaseError(
            f"--backbone: no text encoder could be loaded from {name}: {cause} Offline, name a "
            f"folder that holds its {TOKENIZER_FILE} and {_WEIGHTS_FILE}."
        ) from None
    vectors = vectors - vectors.mean(0)
    vectors = torch.cat([torch.zeros_like(vectors[:1]), vectors / vectors.std()])
    return Pretrained(name.rstrip("/").split("/")[-1], tokenizer, vectors)


def _file(name: str, file: str) -> Path:
    if Path(name).is_dir():
        return Path(name, file)
    revision = _DEFAULT_REVISION if name == ENCODER else None
    return Path(huggingface_hub.hf_hub_download(name, file, revision=revision))
