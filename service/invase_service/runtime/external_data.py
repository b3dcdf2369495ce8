"""Detects ONNX tensors that are stored in other files, without the `onnx` package."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

# The fields of onnx.proto that lead to a tensor: for each message, their numbers and types.
TENSOR_PATHS = {
    "ModelProto": {7: "GraphProto", 20: "TrainingInfoProto", 25: "FunctionProto"},
    "TrainingInfoProto": {1: "GraphProto", 2: "GraphProto"},
    "FunctionProto": {7: "NodeProto", 11: "AttributeProto"},
    "GraphProto": {1: "NodeProto", 5: "TensorProto", 15: "SparseTensorProto"},
    "NodeProto": {5: "AttributeProto"},
    "AttributeProto": {
        5: "TensorProto",
        6: "GraphProto",
        10: "TensorProto",
        11: "GraphProto",
        22: "SparseTensorProto",
        23: "SparseTensorProto",
    },
    "SparseTensorProto": {1: "TensorProto", 2: "TensorProto"},
}


def check_self_contained(content: bytes) -> None:
    """Raises ValueError unless `content` is an ONNX model that holds all its tensors.

    onnxruntime would read any file that a tensor names under the working directory.
    """
    try:
        model = _model_class().FromString(content)
    except DecodeError:
        raise ValueError("the network is not a valid ONNX file") from None
    if _has_external_data(model):
        raise ValueError("the network has external data, and may not read other files")


def _has_external_data(message: Any) -> bool:
    if message.DESCRIPTOR.name == "TensorProto":
        return bool(message.external_data) or any(message.data_location)
    return any(_has_external_data(part) for _, parts in message.ListFields() for part in parts)


@cache
def _model_class() -> Any:
    """Every field is declared as repeated, so that a later value cannot hide an earlier one."""
    field = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="tensors.proto")
    for name, paths in TENSOR_PATHS.items():
        add = schema.message_type.add(name=name).field.add
        for number, kind in paths.items():
            add(name=f"field{number}", number=number, label=field.LABEL_REPEATED, type_name=kind)
    add = schema.message_type.add(name="TensorProto").field.add
    add(name="external_data", number=13, label=field.LABEL_REPEATED, type=field.TYPE_BYTES)
    add(name="data_location", number=14, label=field.LABEL_REPEATED, type=field.TYPE_INT32)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("ModelProto"))
