"""Text as vectors, by a sentence-transformers model."""

import sys
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np
import scipy.sparse as sp
from pydantic import BaseModel
from sklearn.decomposition import PCA

from dgl_deepgcn.errors import InputError

_WIDTH, _FITTED_ON = 64, 5000  # principal components, and the texts that give them
_PROBE = "The same model gives this sentence the same vector."


class TextModel(BaseModel):
    """The leading principal components of a model's vectors. Its weights are not saved."""

    name: str
    mean: list[float]
    axes: list[list[float]]
    probe: list[float]  # its vector for `_PROBE`

    @property
    def width(self) -> int:
        return len(self.axes)

    @staticmethod
    def fit(name: str, texts: list[str]) -> "TextModel":
        vectors = _embedded(name, [_PROBE, *texts[:: len(texts) // _FITTED_ON + 1]])
        pca = PCA(min(_WIDTH, len(vectors) - 1, vectors.shape[1]), random_state=0).fit(vectors[1:])
        axes = pca.components_ / np.sqrt(pca.explained_variance_.sum())  # a text has length about 1
        return TextModel(
            name=name, mean=pca.mean_.tolist(), axes=axes.tolist(), probe=vectors[0].tolist()
        )

    def encode(self, texts: list[str], name: str | None) -> sp.csr_matrix:
        """With the model that the user names, so that no saved file chooses what is loaded."""
        if name is None:
            raise InputError(
                f"This model reads text with {self.name!r}. Name that again, with --text-model."
            )
        probe = _embedded(name, [_PROBE])[0]
        if len(probe) != len(self.probe) or not np.allclose(probe, self.probe, atol=1e-3):
            raise InputError(
                f"The text model {name!r} gives other vectors than {self.name!r} gave in training."
            )
        vectors = (_embedded(name, texts) - self.mean) @ np.array(self.axes).T
        return sp.csr_matrix(vectors * np.array(list(map(bool, texts)))[:, None])


def _embedded(name: str, texts: list[str]) -> np.ndarray:
    shows_bar = len(texts) > 1000 and sys.stderr.isatty()
    return _loaded(name).encode(texts, normalize_embeddings=True, show_progress_bar=shows_bar)


@lru_cache(maxsize=1)
def _loaded(name: str) -> Any:
    if find_spec("sentence_transformers") is None:
        raise InputError("--text-model needs another package: pip install sentence-transformers")
    from sentence_transformers import SentenceTransformer

    place = str(Path(name).expanduser()) if name.startswith("~") else name
    try:
        return SentenceTransformer(
            place, trust_remote_code=False, model_kwargs={"use_safetensors": True}
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the text model {name!r}: {shorten(str(error), 300)}"
        ) from None
