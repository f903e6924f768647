"""Tensors in a safetensors file, with a checksum of all that the file holds."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from dgl_deepgcn.data.checksum import bytes_of
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import digest
from dgl_deepgcn.runtime.disk import check_room, copied

_CONTENTS = "contents"  # the checksum's key in the metadata


def save_file(tensors: Mapping[str, Tensor], path: Path, metadata: Mapping[str, str]) -> None:
    """As safetensors' own, with the checksum added. A failed write raises OSError."""
    on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    size = sum(tensor.nbytes for tensor in on_host.values())
    check_room(path.parent, size, "Saving", "Free some, and run the command again.")
    try:
        safetensors.torch.save_file(
            on_host, path, {**metadata, _CONTENTS: _checksum(on_host, metadata)}
        )
    except SafetensorError as error:
        raise OSError(str(error)) from None


def load_file(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the metadata. Call it inside `opening`.

    The first releases wrote no checksum. Their files pass, so callers check what else they can.
    """
    with safe_open(path, "pt") as file:
        metadata = dict(file.metadata() or {})
        tensors = {name: copied(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
    expected = metadata.pop(_CONTENTS, None)
    if expected is not None and expected != _checksum(tensors, metadata):
        raise ValueError("its checksum does not match")
    return tensors, metadata


def check_format(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(
            f"{path} has format {found}, from a newer dgl-deepgcn; this one reads up to {newest}."
        )


def check_finite(tensors: Mapping[str, Tensor]) -> None:
    """Inside `opening`."""
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise ValueError(f"{name} is not finite")


@contextmanager
def opening(path: Path, what: str, advice: str) -> Iterator[None]:
    """Turn any failure to make sense of `path`, which should be `what`, into one message."""
    try:
        yield
    except InputError:
        raise
    except (
        SafetensorError,
        OSError,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        RuntimeError,
    ) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is damaged, or not {what} ({cause}). {advice}") from None


def _checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    summaries = {
        name: [str(tensor.dtype), tensor.shape, zlib.crc32(bytes_of(tensor).reshape(-1).data)]
        for name, tensor in tensors.items()
    }
    return digest([dict(metadata), summaries])
