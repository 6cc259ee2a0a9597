"""The tokens in each row of a dataset, from a file or from Python."""

from __future__ import annotations

import io
import os
import warnings
from typing import TYPE_CHECKING

import numpy as np

from stepcalc._config.load import Path, decode, read_bytes
from stepcalc.errors import ConfigError, error_context, short_repr

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_LENGTHS_MB = 256
MAX_LENGTH = 2**31 - 1  # so that the sum of all lengths fits in 64 bits

_NPY_PREFIX = b"\x93NUMPY"
_FORM = "one whole number for each row"


def check_lengths(value: object, where: object) -> NDArray[np.int64]:
    """A read-only array of its own, from a path or from a sequence of whole numbers."""
    if isinstance(value, (str, os.PathLike)):
        with error_context(f"--lengths {os.fspath(value)}"):
            return _as_lengths(_read(value))
    with error_context("lengths"):
        return _as_lengths(value)


def _read(path: Path) -> object:
    data = read_bytes(path, MAX_LENGTHS_MB)
    if data.startswith(_NPY_PREFIX):
        return _parse_npy(data)
    if data.startswith((b"PK", b"\x80")):
        raise ConfigError(f"it is an archive or a pickle; give text or a .npy file, with {_FORM}.")
    lines = io.StringIO(decode(data), newline=None)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a file with nothing but comments
            return np.loadtxt(lines, ndmin=2)  # as floats, which is how np.savetxt writes
    except ValueError as error:
        raise ConfigError(f"{str(error)[:100].rstrip('.')}; write {_FORM}, one a line.") from None


def _parse_npy(data: bytes) -> object:
    try:
        return np.load(io.BytesIO(data), allow_pickle=False)
    except Exception:  # a damaged header makes NumPy raise almost anything
        raise ConfigError(
            "it is cut short, or holds Python objects, which are never unpickled; "
            "save an array of integers with np.save."
        ) from None


def _as_lengths(value: object) -> NDArray[np.int64]:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError):
        raise ConfigError(f"{short_repr(value)} is not a list of numbers; give {_FORM}.") from None
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or not array.size or array.dtype.kind not in "iuf":
        raise ConfigError(
            f"it holds {array.dtype.name} values in the shape {array.shape}; "
            f"give {_FORM}, one a line."
        )
    is_valid = (array >= 0) & (array <= MAX_LENGTH) & (array == np.floor(array))
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise ConfigError(
            f"row {row + 1:,} has the length {array[row]}; give its tokens, "
            f"as a whole number from 0 to {MAX_LENGTH:,}."
        )
    lengths = array.astype(np.int64)
    lengths.flags.writeable = False
    return lengths
