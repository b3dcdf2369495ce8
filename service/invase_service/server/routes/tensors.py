"""The Open Inference Protocol's tensors, as JSON and in its binary extension."""

import math
import struct
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field

from invase_service.data.batch import Values
from invase_service.errors import ErrorDetail, InvalidInput, quote
from invase_service.server.routes.schemas import Strict

DTYPES = {"BOOL": "?", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8"} | {
    f"{prefix}INT{8 * size}": f"<{kind}{size}"
    for prefix, kind in [("", "i"), ("U", "u")]
    for size in (1, 2, 4, 8)
}
_LENGTH = struct.Struct("<I")


class Lenient(Strict):
    """Clients add fields of their own, such as KServe's `model_name`."""

    model_config = ConfigDict(extra="ignore")


class InputTensor(Lenient):
    """One feature's values, or a matrix of all."""

    name: str
    """The feature's name; for a matrix, anything else."""
    shape: list[Annotated[int, Field(ge=0, le=2**31)]] = Field(
        min_length=1, max_length=2, fail_fast=True
    )
    """`[n]` or `[n, 1]`; for a matrix, `[n, features]`."""
    datatype: str
    """BOOL, BYTES, or an INT, UINT or FP type."""
    data: list[Any] | None = None
    """The values, flat or nested, unless they are sent as binary. NaN and null are missing."""
    parameters: dict[str, Any] | None = None
    """`binary_data_size` says how many bytes of the binary part are this tensor's."""


def read_tensors(tensors: list[InputTensor], binary: bytes) -> list[Values]:
    """Each tensor's values, flat. Binary ones follow each other in `binary`."""
    flat, start = [], 0
    for index, tensor in enumerate(tensors):
        size = (tensor.parameters or {}).get("binary_data_size")
        try:
            if tensor.datatype != "BYTES" and tensor.datatype not in DTYPES:
                raise ValueError(f"the datatype {quote(tensor.datatype)} is not supported")
            if size is None:
                values = _from_json(tensor)
            elif type(size) is int and 0 <= size <= len(binary) - start:
                values = _from_binary(tensor, binary[start : start + size])
                start += size
            else:
                raise ValueError("binary_data_size does not fit the bytes that were sent")
            if len(values) != math.prod(tensor.shape):
                raise ValueError(f"the number of values does not fit the shape {tensor.shape}")
        except ValueError as error:
            raise InvalidInput([ErrorDetail(("inputs", index), str(error))]) from None
        flat.append(values)
    if start != len(binary):
        raise InvalidInput(
            [ErrorDetail(("inputs",), "binary data is left over after the last tensor")]
        )
    return flat


def to_binary(array: NDArray[Any]) -> bytes:
    if array.dtype != object:
        return array.tobytes()
    items = [text.encode() for text in array.flat]
    return b"".join(_LENGTH.pack(len(item)) + item for item in items)


def _from_json(tensor: InputTensor) -> Values:
    if tensor.data is None:
        raise ValueError("there is neither data nor binary_data_size")
    if tensor.data and all(type(row) is list for row in tensor.data):
        if len(tensor.shape) != 2 or any(len(row) != tensor.shape[1] for row in tensor.data):
            raise ValueError(f"the nested data does not fit the shape {tensor.shape}")
        return [value for row in tensor.data for value in row]
    return tensor.data


def _from_binary(tensor: InputTensor, content: bytes) -> Values:
    if tensor.datatype != "BYTES":
        return np.frombuffer(content, DTYPES[tensor.datatype])
    items, end = [], 0
    try:
        for _ in range(math.prod(tensor.shape)):
            start = end + 4
            end = start + _LENGTH.unpack_from(content, end)[0]
            items.append(content[start:end])
    except struct.error:
        end = -1
    if end != len(content):
        raise ValueError(f"the BYTES elements do not fit the shape {tensor.shape}")
    try:
        return [item.decode() for item in items]
    except UnicodeDecodeError:
        return items  # Images may come as their files' bytes.
