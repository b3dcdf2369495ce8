"""A pretrained encoder's tokenizer and subword embeddings. Its other layers are not used."""

from dataclasses import dataclass

import torch
from safetensors import safe_open
from tokenizers import Tokenizer
from torch import Tensor

from invase_service.errors import InvaseError, printable
from invase_service.modalities.text.vocabulary import TOKENIZER_FILE
from invase_training.methods.pretrained_source import PretrainedSource

_WEIGHTS_FILE, _VECTORS = "model.safetensors", "word_embeddings.weight"


@dataclass(frozen=True)
class Pretrained:
    source: PretrainedSource
    tokenizer: bytes
    vectors: Tensor
    """Standardised. Row 0 is zero, for padding, so subword i is at row i + 1."""


def load_pretrained(name: str) -> Pretrained:
    """`name` is a model id on Hugging Face, or a local folder."""
    try:
        source = PretrainedSource(name, TOKENIZER_FILE)
        tokenizer = source.file(TOKENIZER_FILE).read_bytes()
        subwords = Tokenizer.from_buffer(tokenizer).get_vocab_size()
        with safe_open(source.file(_WEIGHTS_FILE), "pt") as weights:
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
    return Pretrained(source, tokenizer, vectors)
