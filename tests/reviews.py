"""Made-up reviews whose deciding words are known, and an encoder that needs no download."""

import string

import numpy as np
import pandas as pd
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

GOOD, BAD = ["good", "lovely", "tasty", "👍🏽"], ["bad", "awful", "stale", "плохо"]
FILLER = "the a soup bread we had it was for lunch and then tea with my friend on day".split()  # noqa: SIM905


def reviews(count, seed=0):
    """Each holds one verdict among filler. A third of the verdicts are turned round by "not"."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(count):
        is_good, is_negated = rng.random() < 0.5, rng.random() < 1 / 3
        verdict = "not " * is_negated + rng.choice(GOOD if is_good != is_negated else BAD)
        words = list(rng.choice(FILLER, rng.integers(4, 16)))
        words.insert(rng.integers(len(words) + 1), verdict)
        mood, stars = ("happy", 4.5) if is_good else ("sad", 1.5)
        rows.append((" ".join(words), mood, stars + rng.normal(0, 0.3), verdict))
    return pd.DataFrame(rows, columns=["review", "mood", "stars", "verdict"])


def tiny_encoder(folder):
    """Its pieces are letters and a few words, with random vectors."""
    letters = string.ascii_lowercase
    pieces = dict.fromkeys(["[UNK]", "not", *letters, *(f"##{c}" for c in letters), *FILLER])
    vocabulary = {piece: place for place, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    # Published encoders come with padding switched on.
    tokenizer.enable_padding(length=16)
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    vectors = np.random.default_rng(0).normal(size=(len(pieces), 24)).astype(np.float32)
    save_file({"embeddings.word_embeddings.weight": vectors}, folder / "model.safetensors")
    return folder
