"""Changing a model's operators and tensors, which takes rebuilding its flatbuffer."""

import io
import zipfile
from typing import Any

import numpy as np

from linearize.adapters.tflite.model import ALIGNMENT, PLAN_KEY, Model, schema
from linearize.errors import require


class Editor:
    """A model in the schema's object API. `finish` drops what the main subgraph no longer uses."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.root = schema().ModelT.InitFromPackedBuf(model.data, 0)
        self.main = self.root.subgraphs[0]
        self._buffers: dict[bytes, int] = {}
        self._vectors: dict[tuple[bytes, tuple[int, ...]], int] = {}

    def add_tensor(self, tensor: Any, content: bytes | None = None) -> int:
        """Add a tensor, which is a constant if it has `content`, and return its number."""
        if content is not None and content not in self._buffers:
            self._buffers[content] = len(self.root.buffers)
            self.root.buffers.append(schema().BufferT(data=np.frombuffer(content, np.uint8)))
        tensor.buffer = 0 if content is None else self._buffers[content]
        self.main.tensors.append(tensor)
        return len(self.main.tensors) - 1

    def integers(self, values: Any) -> int:
        """Return the number of an int32 constant. Equal ones are shared, as each costs tail."""
        array = np.asarray(values, "<i4")
        key = array.tobytes(), array.shape
        if key not in self._vectors:
            name = "_".join(map(str, ["numbers", *array.ravel()]))
            tensor = schema().TensorT(list(array.shape), schema().TensorType.INT32, name=name)
            self._vectors[key] = self.add_tensor(tensor, key[0])
        return self._vectors[key]

    def operator_code(self, kind: str, version: int) -> int:
        """Return the number of a builtin operator's code, which is added if need be."""
        number, codes = getattr(schema().BuiltinOperator, kind), self.root.operatorCodes
        for at, code in enumerate(codes):
            if max(code.builtinCode, code.deprecatedBuiltinCode) == number:
                code.version = max(code.version, version)
                return at
        codes.append(schema().OperatorCodeT(min(number, 127), None, version, number))
        return len(codes) - 1

    def replace_ends(self, replacements: dict[int, int]) -> None:
        """Have other tensors stand for some of the main subgraph's inputs and outputs."""
        main = self.main
        main.inputs, main.outputs = (
            [replacements.get(n, n) for n in _listed(ends)] for ends in (main.inputs, main.outputs)
        )
        for signature in self.root.signatureDefs or ():
            if signature.subgraphIndex == 0:
                for entry in (*(signature.inputs or ()), *(signature.outputs or ())):
                    entry.tensorIndex = replacements.get(entry.tensorIndex, entry.tensorIndex)

    def finish(self) -> bytes:
        """Return the model's bytes, without an arena plan."""
        root = self.root
        root.metadata = [entry for entry in root.metadata or () if entry.name != PLAN_KEY]
        self._drop_unused_tensors()
        self._drop_unused_codes()
        users = [*(t for graph in root.subgraphs for t in graph.tensors or ()), *root.metadata]
        used = sorted({0, *(user.buffer for user in users), *_listed(root.metadataBuffer)})
        numbers = {old: new for new, old in enumerate(used)}
        for user in users:
            user.buffer = numbers[user.buffer]
        root.metadataBuffer = [numbers[n] for n in _listed(root.metadataBuffer)] or None
        root.buffers = [_AlignedBuffer(root.buffers[n]) for n in used]
        builder = require("flatbuffers", "tflite").Builder(len(self._model.data))
        builder.Finish(root.Pack(builder), b"TFL3")
        return _with_archive(bytes(builder.Output()), self._model.data)

    def _drop_unused_tensors(self) -> None:
        """A tensor that no operator touches would still take room in the head."""
        main, fields = self.main, ("inputs", "outputs", "intermediates")
        lists = [(op, field) for op in main.operators for field in fields]
        used = {n for op, field in lists for n in _listed(getattr(op, field))}
        used = {*used, *_listed(main.inputs), *_listed(main.outputs)} - {-1}
        numbers = {old: new for new, old in enumerate(sorted(used))}
        main.tensors = [main.tensors[n] for n in numbers]
        for op, field in lists:
            if getattr(op, field) is not None:
                setattr(op, field, [numbers.get(n, -1) for n in _listed(getattr(op, field))])
        self.replace_ends(numbers)

    def _drop_unused_codes(self) -> None:
        """Tools that write an op resolver read the list of codes."""
        operators = [op for graph in self.root.subgraphs for op in graph.operators or ()]
        used = sorted({op.opcodeIndex for op in operators})
        self.root.operatorCodes = [self.root.operatorCodes[n] for n in used]
        for op in operators:
            op.opcodeIndex = used.index(op.opcodeIndex)


class _AlignedBuffer:
    """The object API ignores the alignment that the schema asks for, and that kernels rely on."""

    def __init__(self, buffer: Any) -> None:
        self._buffer = buffer

    def Pack(self, builder: Any) -> int:
        if self._buffer.data is not None:
            builder.Prep(ALIGNMENT, len(self._buffer.data))
        return self._buffer.Pack(builder)


def _with_archive(data: bytes, old: bytes) -> bytes:
    """Append the archive of label files that follows some models."""
    if not zipfile.is_zipfile(io.BytesIO(old)):
        return data
    file = io.BytesIO(data)
    with zipfile.ZipFile(io.BytesIO(old)) as source, zipfile.ZipFile(file, "a") as archive:
        for entry in source.infolist():
            archive.writestr(entry, source.read(entry))
    return file.getvalue()


def _listed(vector: Any) -> list[int]:
    return [] if vector is None else list(map(int, vector))
