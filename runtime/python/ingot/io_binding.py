"""ONNX Runtime's IOBinding: where a run's inputs are, and where its outputs go."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from ingot.errors import InputError
from ingot.ort_value import OrtValue, dtype_named, gpu_named
from ingot.program import Program, position_of
from ingot.tensors import NUMPY, Operand


def value_at(address: int, element_type: Any, shape: Sequence[int], gpu: int | None) -> OrtValue:
    return OrtValue(Operand(None, address, dtype_named(element_type), tuple(shape), gpu, NUMPY))


class IOBinding:
    """Made by a session's `io_binding`. Memory that is bound by its address must stay in place."""

    def __init__(self) -> None:
        self.inputs: dict[str, Any] = {}
        # The caller's memory for each output, or else the GPU to make it on.
        self._places: dict[str, OrtValue | int | None] = {}
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Takes whatever `run` does."""
        self.inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Each run reads its present values."""
        self.inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """`buffer_ptr` is the address of a dense, row-major tensor."""
        gpu = gpu_named(device_type, device_id)
        self.inputs[name] = value_at(buffer_ptr, element_type, shape, gpu)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no `buffer_ptr`, each run makes the output on that device."""
        gpu = gpu_named(device_type, device_id)
        if buffer_ptr is None:
            self._places[name] = gpu
        elif element_type is None or shape is None:
            raise InputError(f"output '{name}' needs an element type and a shape for its buffer")
        else:
            self._places[name] = value_at(buffer_ptr, element_type, shape, gpu)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """It must have the output's type and shape."""
        self._places[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """Those of the last run, in the order in which they were bound."""
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        """The same, as numpy arrays."""
        return [output.numpy() for output in self._outputs]

    def clear_binding_inputs(self) -> None:
        """Forgets all inputs."""
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets all outputs."""
        self._places.clear()
        self._outputs = []

    def synchronize_inputs(self) -> None:
        """Not needed: a run follows the default stream, and waits for its results."""

    synchronize_outputs = synchronize_inputs

    def run(self, program: Program, operands: Sequence[Operand]) -> None:
        if not self._places:
            raise InputError("no output is bound; call bind_output for each that is wanted")
        outputs = program.library.outputs
        places = {position_of(n, outputs, "output"): p for n, p in self._places.items()}
        with program.loan_for(operands) as context:
            rooms = context.set_shapes([operand.shape for operand in operands])
            written = {}
            for i, place in places.items():
                gpu = place.operand.gpu if isinstance(place, OrtValue) else place
                if gpu is not None and program.target == "cpu":
                    raise InputError(f"output '{rooms[i].name}' is on a GPU, and the model is not")
                wanted = (rooms[i].dtype, rooms[i].shape)
                if (
                    isinstance(place, OrtValue)
                    and (place.operand.dtype, place.operand.shape) == wanted
                ):
                    written[i] = place
                else:
                    written[i] = OrtValue.empty(*wanted, gpu)
            addresses = [written[i].data_ptr() if i in written else 0 for i in range(len(outputs))]
            context.start([operand.address for operand in operands], addresses, None)
            # Where its size depends on data, an output lies at the front of its room.
            results = {
                i: OrtValue(value.operand._replace(shape=context.output_shape(i)))
                for i, value in written.items()
            }
        for i, place in places.items():
            if not isinstance(place, OrtValue):
                continue
            bound, made = (f"{v.operand.dtype} {v.shape()}" for v in (place, results[i]))
            if bound != made:
                raise InputError(f"output '{outputs[i].name}' is {made}, but is bound as {bound}")
            if written[i] is not place:
                place.update_inplace(results[i].numpy())
            results[i] = place
        self._outputs = list(results.values())
