"""Validates an ONNX file, and reads its classes, vocabulary and cost from the graph."""

import math
from collections.abc import Iterator
from typing import Any

import onnx

from invase_service.bundle.manifest import Label
from invase_service.errors import InvaseError, quote

_BUILT_IN = {"", "ai.onnx", "ai.onnx.ml", "com.microsoft"}
_RESHAPING = {"Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Cast"}
# These turn text into numbers, so what follows them says nothing about the text.
_ENCODERS = {"OneHotEncoder", "LabelEncoder", "CategoryMapper", "TfIdfVectorizer", "Equal"}
_VOCABULARIES = {"cats_strings", "keys_strings", "classes_strings", "pool_strings"}
# For a row's cost in microseconds, which is counted and not timed so that a bundle is repeatable.
# Each operator takes about one. A loop may run any number of times, so it counts as slow.
TREES_A_MICROSECOND, WEIGHTS_A_MICROSECOND, LOOP_MICROSECONDS = 10, 2000, 10_000


class OnnxGraph:
    def __init__(self, content: bytes, path: str) -> None:
        self._model = model = _parse(content, path)
        self.producer = model.producer_name.casefold()
        parts = list(_walk(model))
        self._graph = model.graph
        self._nodes = [part for part in parts if isinstance(part, onnx.NodeProto)]
        self._tensors = [part for part in parts if isinstance(part, onnx.TensorProto)]
        self._constants = {tensor.name: tensor for tensor in model.graph.initializer}
        if any(t.data_location == t.EXTERNAL or t.external_data for t in self._tensors):
            raise InvaseError(
                f"--model: {path} keeps its weights in other files. Save it as one file; "
                "in torch.onnx.export, that is external_data=False."
            )
        domains = _BUILT_IN | {function.domain for function in model.functions}
        if custom := next((node for node in self._nodes if node.domain not in domains), None):
            raise InvaseError(
                f"--model: {path} needs the custom operator {quote(custom.op_type)}, of "
                f"{quote(custom.domain)}. Export it with standard operators only."
            )

    def with_portable_locale(self) -> bytes:
        """The file, with text lowercased in a locale that needs no language pack."""
        for node in self._nodes:
            if node.op_type == "StringNormalizer":
                kept = [entry for entry in node.attribute if entry.name != "locale"]
                node.ClearField("attribute")
                node.attribute.extend([*kept, onnx.helper.make_attribute("locale", "C.UTF-8")])
        return bytes(self._model.SerializeToString())

    def bytes_per_row(self) -> int:
        """Outside trees, a row may be compared with every stored number, as with neighbours."""
        nodes = [node for node in self._graph.node if "Tree" not in node.op_type]
        return sum(part.ByteSize() for part in [*self._graph.initializer, *nodes])

    def split_as_categories(self, matrix: str) -> set[int]:
        """The columns of an input that a tree tests for equality."""
        found = set()
        for node in self._graph.node:
            fields = {attribute.name: attribute for attribute in node.attribute}
            if "nodes_featureids" in fields and node.input[0] == matrix:
                modes, ids = fields["nodes_modes"].strings, fields["nodes_featureids"].ints
                found |= {at for mode, at in zip(modes, ids, strict=False) if mode == b"BRANCH_EQ"}
        return found

    @property
    def is_regressor(self) -> bool:
        return any(node.op_type.endswith("Regressor") for node in self._nodes)

    def classes(self) -> list[Label]:
        """The last list of classes in the graph, since an ensemble's members have their own."""
        for node in reversed(self._graph.node):
            for attribute in node.attribute:
                if attribute.name.startswith("classlabels_"):
                    labels: list[Label] = [*attribute.ints, *_texts(attribute.strings)]
                    return sorted(labels) if node.op_type == "ZipMap" else labels
            # skl2onnx looks the winning class up in a constant.
            if node.op_type == "ArrayFeatureExtractor" and node.input[0] in self._constants:
                names = onnx.numpy_helper.to_array(self._constants[node.input[0]])
                if names.dtype.kind != "f":
                    return list(names.ravel().tolist())
        return []

    def last_operator(self, output: str) -> str:
        for node in reversed(self._graph.node):
            if output in node.output:
                if node.op_type not in _RESHAPING:
                    return str(node.op_type)
                output = node.input[0]
        return ""

    def vocabulary(self, text_input: str) -> list[str]:
        reached, words = {text_input}, []
        for node in self._graph.node:
            if reached.isdisjoint(node.input):
                continue
            for attribute in node.attribute:
                words += _texts(attribute.strings) if attribute.name in _VOCABULARIES else []
            if node.op_type == "Equal":
                compared = [self._constants[n] for n in node.input if n in self._constants]
                words += [word for tensor in compared for word in _texts(tensor.string_data)]
            if node.op_type not in _ENCODERS:
                reached.update(node.output)
        return list(dict.fromkeys(words))

    def cost(self, batch: int) -> int:
        attributes = [attribute for node in self._nodes for attribute in node.attribute]
        trees = sum(len(set(a.ints)) for a in attributes if a.name == "nodes_treeids")
        trees += sum(len(a.ints) for a in attributes if a.name == "tree_roots")
        weights = sum(math.prod(tensor.dims) for tensor in self._tensors)
        weights += sum(len(a.floats) for a in attributes if a.name == "support_vectors")
        loops = sum(node.op_type in ("Loop", "Scan") for node in self._nodes)
        work = trees / TREES_A_MICROSECOND + weights / WEIGHTS_A_MICROSECOND
        return len(self._nodes) + math.ceil(batch * work) + loops * LOOP_MICROSECONDS


def _parse(content: bytes, path: str) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(content)
    # The error's class belongs to whichever protobuf is installed.
    except Exception:
        model = onnx.ModelProto()
    if not model.graph.node:
        raise InvaseError(
            f"--model: {path} is not an ONNX model, or a file that LightGBM, XGBoost (as JSON or "
            "UBJ), CatBoost (as .cbm) or skops saved."
        )
    return model


def _walk(message: Any) -> Iterator[Any]:
    """Everything in a model, through subgraphs, functions and attributes."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type:
            value = getattr(message, field.name)
            if not hasattr(value, "DESCRIPTOR"):
                for item in value:
                    yield from _walk(item)
            elif message.HasField(field.name):
                yield from _walk(value)


def _texts(strings: Any) -> list[str]:
    return [text.decode(errors="replace") for text in strings]
