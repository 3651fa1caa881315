"""Records the operations of a frozen network on one small input, and replays them in a compiled loop.

It is to the CPU what a CUDA graph is to a GPU. A lone query takes about a hundred torch operations, and calling each
costs several times its arithmetic. The network itself is still written once, in torch.

Every tensor gets a stretch of one float32 array, the *arena*. An instruction names each of its operands by the places
of its elements there, so a view or a broadcast costs nothing.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from model.compiled import Struct, exclusive, inlined
from model.events import Array

MULTIPLY_ADD, CLAMP, LESS, GATHER, DOT, SOFTMAX = range(6)
# An instruction has the places from `start` to `end` of a result and of three operands, which are a, b and c.
INSTRUCTION = np.dtype([(name, "u8") for name in ("kind", "start", "end", "length", "b_step", "c_step")])

Operand = Tensor | Array | float


@exclusive
def _replay(inputs: Array, arena: Array, instructions: Array, places: Array, output: Array) -> Array:
    """Places and counts are unsigned, which spares Numba its check for negative indices."""
    for at in range(len(inputs)):
        arena[at] = inputs[at]
    out, a, b, c = places[0], places[1], places[2], places[3]
    for each in instructions:
        rows, length = range(each.start, each.end), each.length
        if each.kind == MULTIPLY_ADD:
            for row in rows:
                arena[out[row]] = arena[a[row]] + arena[b[row]] * arena[c[row]]
        elif each.kind == CLAMP:
            for row in rows:
                arena[out[row]] = min(max(arena[a[row]], arena[b[row]]), arena[c[row]])
        elif each.kind == LESS:
            for row in rows:
                arena[out[row]] = arena[a[row]] < arena[b[row]]
        elif each.kind == GATHER:
            for row in rows:
                arena[out[row]] = arena[a[row] + np.uint64(arena[b[row]]) * each.b_step]
        elif each.kind == DOT:
            for row in rows:
                arena[out[row]] = arena[a[row]] + _dot(arena, b[row], c[row], each)
        else:
            for first in range(each.start, each.end, length):
                _softmax(arena, out[first : first + length], a[first : first + length])
    result, flat = np.empty(output.size, np.float32), output.ravel()
    for at in range(len(flat)):
        result[at] = arena[flat[at]]
    return result.reshape(output.shape)


@inlined
def _softmax(arena: Array, shares: Array, logits: Array) -> None:
    highest, total = -np.inf, 0.0
    for place in logits:
        highest = max(highest, arena[place])
    for at in range(len(logits)):
        arena[shares[at]] = np.exp(arena[logits[at]] - highest)
        total += arena[shares[at]]
    for place in shares:
        arena[place] /= total


@inlined
def _dot(arena: Array, first: int, second: int, instruction: Struct) -> np.float32:
    total, length, first_step, second_step = np.float32(0), instruction.length, instruction.b_step, instruction.c_step
    if first_step == second_step == 1:  # This loop is vectorised.
        for at in range(length):
            total += arena[first + at] * arena[second + at]
    else:
        for at in range(length):
            total += arena[first + at * first_step] * arena[second + at * second_step]
    return total


class _Recorder(TorchDispatchMode):
    """Each public method is named for the torch operation that it writes down, and takes its result first."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.stretches: list[Array] = []
        self.starts: dict[int, tuple[int, Tensor]] = {}  # by storage, with a tensor that keeps it alive
        self.instructions: list[tuple[int, ...]] = []
        self.places: list[Array] = []
        self.is_complete = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # That would import torch's compiler, which takes seconds.

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        name, result = function.__name__.partition(".")[0].strip("_"), function(*arguments, **options or {})
        if function.is_view or name in ("unsafe_view", "local_scalar_dense", "split_with_sizes"):
            return result
        if hasattr(self, name):
            getattr(self, name)(result, *arguments, **options or {})
        else:
            self.is_complete = False
        return result

    def _stretch(self, values: Array) -> int:
        self.stretches.append(values.astype(np.float32).ravel())
        return sum(map(len, self.stretches[:-1]))

    def places_of(self, operand: Operand) -> Array:
        """A tensor that is new to it, such as a weight, keeps the values that it has now."""
        if isinstance(operand, np.ndarray):
            return operand
        if not isinstance(operand, Tensor):
            return np.array(self._stretch(np.array(operand)))
        storage = operand.untyped_storage()
        if storage.data_ptr() not in self.starts:
            whole = operand.detach().as_strided([storage.nbytes() // operand.itemsize], [1], 0)
            self.starts[storage.data_ptr()] = self._stretch(whole.numpy()), operand
        start, _ = self.starts[storage.data_ptr()]
        along_axes = map(np.multiply, np.indices(operand.shape, sparse=True), operand.stride())
        return np.broadcast_to(np.add(start + int(operand.storage_offset()), sum(along_axes)), operand.shape)

    def _write(self, kind: int, *operands: Operand, length: int = 0, steps: tuple[int, int] = (0, 0)) -> None:
        places = np.stack([each.ravel() for each in np.broadcast_arrays(*map(self.places_of, operands))], axis=1)
        start = sum(map(len, self.places))
        self.places.append(places.astype(np.uint32))
        self.instructions.append((kind, start, start + len(places), length, *steps))

    def add(self, out: Operand, first: Operand, second: Operand, alpha: float = 1) -> None:
        self._write(MULTIPLY_ADD, out, first, second, alpha)

    def sub(self, out: Tensor, first: Tensor, second: Operand) -> None:
        self.add(out, first, second, -1)

    def mul(self, out: Tensor, first: Tensor, second: Operand) -> None:
        self._write(MULTIPLY_ADD, out, 0, first, second)

    def addcmul(self, out: Tensor, added: Tensor, first: Tensor, second: Tensor) -> None:
        self._write(MULTIPLY_ADD, out, added, first, second)

    def lerp(self, out: Tensor, start: Tensor, end: Tensor, weight: Operand) -> None:
        self.sub(out, end, start)
        self._write(MULTIPLY_ADD, out, start, out, weight)

    def clone(self, out: Operand, source: Tensor, **_: object) -> None:
        self.add(out, source, 0)

    def cat(self, out: Tensor, parts: Sequence[Tensor], dim: int = 0) -> None:
        for target, part in zip(out.split([part.shape[dim] for part in parts], dim), parts, strict=True):
            self.clone(target, part)

    def clamp(self, out: Tensor, source: Tensor, low: Operand, high: Operand) -> None:
        self._write(CLAMP, out, source, low, high)

    def relu(self, out: Tensor, source: Tensor) -> None:
        self.clamp(out, source, 0, np.inf)

    def lt(self, out: Tensor, first: Tensor, second: Operand) -> None:
        self._write(LESS, out, first, second, 0)

    def index_select(self, out: Tensor, table: Tensor, dim: int, rows: Tensor) -> None:
        indices = np.expand_dims(self.places_of(rows), tuple(axis for axis in range(out.ndim) if axis != dim))
        self._write(GATHER, out, table.narrow(dim, 0, 1), indices, 0, steps=(table.stride(dim), 0))

    def embedding(self, out: Tensor, table: Tensor, rows: Tensor) -> None:
        self.index_select(out, table, 0, rows)

    def addmm(self, out: Tensor, added: Operand, left: Tensor, right: Tensor) -> None:
        steps = (left.stride(-1), right.stride(-2))
        self._write(DOT, out, added, left[..., :1], right[..., :1, :], length=left.shape[-1], steps=steps)

    def mm(self, out: Tensor, left: Tensor, right: Tensor) -> None:
        self.addmm(out, 0, left, right)

    bmm = mm

    def softmax(self, out: Tensor, source: Tensor, dim: int, _: bool) -> None:
        self._write(SOFTMAX, out.movedim(dim, -1), source.movedim(dim, -1), 0, 0, length=source.shape[dim])


class Recording(NamedTuple):
    arena: Array  # It begins with the inputs.
    instructions: Array
    places: Array
    output: Array  # its places

    @classmethod
    def of(cls, function: Callable[..., Tensor], example: Sequence[Array]) -> "Recording | None":
        """None if there is an operation with no instruction, which another release of torch may bring."""
        recorder = _Recorder()
        with torch.inference_mode(False), torch.no_grad():
            inputs = [torch.from_numpy(array.copy()) for array in example]
            for each in inputs:
                recorder.places_of(each)
            with recorder:
                result = function(*inputs)
        if not recorder.is_complete:
            return None
        output, places = recorder.places_of(result).copy(), np.concatenate(recorder.places).T.copy()
        return cls(np.concatenate(recorder.stretches), np.array(recorder.instructions, INSTRUCTION), places, output)


class Recordings:
    """Calls functions of a model whose weights no longer change. Their course may depend only on shapes."""

    def __init__(self) -> None:
        self.made: dict[Hashable, Recording | None] = {}

    def call(self, name: Hashable, function: Callable[..., Tensor], inputs: Sequence[Array]) -> Array:
        """One name must always stand for the same function and shapes."""
        if name not in self.made:
            self.made[name] = Recording.of(function, inputs)
        if not (recording := self.made[name]):
            with torch.inference_mode():
                return function(*map(torch.from_numpy, inputs)).numpy()
        values = np.concatenate(inputs, axis=None, dtype=np.float32, casting="unsafe")
        return _replay(values, *recording)
