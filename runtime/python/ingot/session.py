"""ONNX Runtime's InferenceSession, over compiled programs."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ingot import onnx_runtime
from ingot.building import Builder
from ingot.errors import IngotError, InputError, ModelError
from ingot.io_binding import IOBinding
from ingot.library import Library, Shape, Tensor
from ingot.model_file import ModelMetadata
from ingot.ort_value import OrtValue
from ingot.program import NodeArg, Program, operands_for
from ingot.sizes import Sizes, candidates
from ingot.tensors import NUMPY, Operand, to_numpy

# With one of these, the caller has chosen the shapes.
SIZE_OPTIONS = ("dims", "shapes", "min_shapes", "opt_shapes", "max_shapes", "data", "states")
NOT_NUMBERS = ("string", "sequence", "optional", "map", "sparse tensor", "complex64", "complex128")
MOST_LOADED = 8
# Fewer than the command line's, since a caller is waiting.
WIDENED_RUNGS = 6
# The most values in an input that may decide a shape.
MOST_FROZEN_VALUES = 4096


def values_of(operand: Operand) -> NDArray[Any]:
    values = to_numpy(operand.owner[0] if isinstance(operand.owner, tuple) else operand.owner)
    # A file of numpy's cannot name the narrower types, all of whose values float32 has.
    return values if hasattr(np, operand.dtype) else values.astype(np.float32)


def values_text(operand: Operand) -> str:
    return values_of(operand).tobytes().hex()


@dataclass(frozen=True, eq=False)
class Build:
    """A program, and the inputs that it is for."""

    sizes: Sizes | None  # None if the program judges them.
    frozen: dict[int, str]  # The values of the inputs that decided a shape, by their positions.
    program: Program | None = None

    def takes(self, operands: Sequence[Operand]) -> bool:
        if self.sizes and not self.sizes.holds([operand.shape for operand in operands]):
            return False
        return all(values_text(operands[i]) == values for i, values in self.frozen.items())


class InferenceSession:
    """Stands in for ONNX Runtime's. It compiles on the first run, and again, for a range of sizes,
    when it meets others. Builds are cached on disk. Any number of threads may use one.

    Further keyword arguments are those of `compile`.
    """

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        for only_for_onnx_runtime in ("disabled_optimizers", "enable_fallback"):
            options.pop(only_for_onnx_runtime, None)
        self._given = path_or_bytes, options
        options = onnx_runtime.provider_settings(providers, provider_options) | options
        self._settings = sess_options or onnx_runtime.SessionOptions()
        self._device = options.pop("device", 0)
        self._threads = options.pop("threads", self._settings.intra_op_num_threads)
        progress = options.pop("progress", onnx_runtime.shows_progress(sess_options))
        self._has_sizes = any(options.get(name) for name in SIZE_OPTIONS)
        self._rungs = None if self._has_sizes else options.pop("rungs", WIDENED_RUNGS)
        self._builder = Builder(path_or_bytes, options, self._device, progress)
        self._description = self._builder.description()
        declared = self._description["inputs"]
        if self._description["unsupported"]:
            raise ModelError(self._description["obstacle"])
        for value in (value for value in declared if value["dtype"] in NOT_NUMBERS):
            raise ModelError(f"input '{value['name']}' has the unsupported type {value['dtype']}")
        self._builds: list[Build] = []
        self._building = threading.Lock()
        self._numbers = [
            n for n, v in enumerate(declared) if v["name"] not in options.get("consts", {})
        ]
        if self._has_sizes:
            library = self._builder.library()
            self._builds = [Build(None, {}, Program(library, self._device, self._threads))]
            given = {tensor.name for tensor in library.inputs}
            self._numbers = [n for n in self._numbers if declared[n]["name"] in given]
        self._declared = [declared[number] for number in self._numbers]
        self._inputs = [Tensor(value["name"], value["dtype"], ()) for value in self._declared]

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run needs."""
        return self._described(self._declared)

    def get_outputs(self) -> list[NodeArg]:
        """In the order in which a run gives them."""
        if self._has_sizes and self._builds[0].program:
            return self._builds[0].program.get_outputs()
        return self._described(self._description["outputs"])

    @staticmethod
    def _described(values: Sequence[Any]) -> list[NodeArg]:
        return [
            NodeArg.of(v["name"], v["dtype"], [None if s == "?" else s for s in v.get("shape", [])])
            for v in values
        ]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None: initializers are compiled in."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        """The file's names, descriptions and properties."""
        return self._builder.model.metadata()

    def get_providers(self) -> list[str]:
        """ONNX Runtime's names for where the model runs."""
        on_cpu = self._builder.options["target"] == "cpu"
        return [onnx_runtime.CPU] if on_cpu else [onnx_runtime.CUDA, onnx_runtime.CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """For each provider in use."""
        device = {"device_id": str(self._device)}
        return {name: {} if name == onnx_runtime.CPU else device for name in self.get_providers()}

    def set_providers(
        self,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Starts again, as a session that was made with these. No run may be going on."""
        model, options = self._given
        InferenceSession.__init__(
            self, model, self._settings, providers, provider_options, **options
        )

    def disable_fallback(self) -> None:
        """Accepted, and without effect: a run that fails is never tried on another device."""

    enable_fallback = disable_fallback

    def get_session_options(self) -> Any:
        """Those that the session was made with."""
        return self._settings

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """Gives the outputs that are named, or all. Tensors are as for a Program."""
        program, operands = self.program_for(operands_for(self._inputs, input_feed))
        return program.execute(operands, output_names)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Any = None,
    ) -> list[OrtValue]:
        """Like `run`. The outputs are on the host."""
        outputs = self.run(output_names, input_dict_ort_values)
        return [OrtValue.ortvalue_from_numpy(to_numpy(output)) for output in outputs]

    def io_binding(self) -> IOBinding:
        """For `run_with_iobinding`."""
        return IOBinding()

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        """Runs on the tensors that are bound, and waits."""
        iobinding.run(*self.program_for(operands_for(self._inputs, iobinding.inputs)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error)`."""

        def work() -> None:
            try:
                outputs, said = self.run(output_names, input_feed), ""
            except IngotError as error:
                outputs, said = [], str(error)
            callback(outputs, user_data, said)

        threading.Thread(target=work).start()

    def program_for(self, operands: Sequence[Operand]) -> tuple[Program, Sequence[Operand]]:
        """A program that takes these inputs, and those of them that it has not frozen."""
        build = next((build for build in self._builds if build.takes(operands)), None)
        if build is None:
            self.check_shapes([operand.shape for operand in operands])
            with self._building:
                build = next((build for build in self._builds if build.takes(operands)), None)
                build = build or self._add(self._cached(operands) or self._compiled(operands))
        assert build.program is not None
        return build.program, [each for i, each in enumerate(operands) if i not in build.frozen]

    def check_shapes(self, shapes: Sequence[Shape]) -> None:
        """Raises InputError for a shape that the model's own declarations rule out."""
        for value, shape in zip(self._declared, shapes, strict=True):
            wanted = value.get("shape", shape)
            pairs = zip(wanted, shape, strict=False)
            if len(wanted) != len(shape) or any(isinstance(w, int) and w != s for w, s in pairs):
                raise InputError(f"input '{value['name']}' must be {wanted}, not {list(shape)}")

    def _add(self, build: Build) -> Build:
        """The new build takes the place of those whose shapes it holds."""
        sizes = build.sizes
        assert sizes is not None
        others = [
            other
            for other in self._builds
            if other.frozen != build.frozen or not (other.sizes and sizes.covers(other.sizes))
        ]
        self._builds = [build, *others][:MOST_LOADED]
        return build

    def _recorded(self, record: Any) -> Build:
        values, frozen = record["note"]["values"], record["frozen_inputs"]
        positions = (i for i, tensor in enumerate(self._inputs) if tensor.name in frozen)
        return Build(Sizes(**record["note"]["sizes"]), {i: values[str(i)] for i in positions})

    def _on_disk(self) -> dict[Any, Build]:
        records = self._builder.records().items()
        return {entry: self._recorded(record) for entry, record in records if record["note"]}

    def _loaded(self, build: Build, library: Library) -> Build:
        program = Program(library, self._device, self._threads)
        program.prepare()
        return replace(build, program=program)

    def _cached(self, operands: Sequence[Operand]) -> Build | None:
        """The narrowest, which is the quickest."""
        fitting = [
            (entry, build) for entry, build in self._on_disk().items() if build.takes(operands)
        ]
        for entry, build in sorted(
            fitting, key=lambda pair: pair[1].sizes.width if pair[1].sizes else 0
        ):
            if library := self._builder.open(entry):
                return self._loaded(build, library)
        return None

    def _compiled(self, operands: Sequence[Operand]) -> Build:
        earlier = [b.sizes for b in (*self._builds, *self._on_disk().values()) if b.sizes]
        *wider, exact = candidates([operand.shape for operand in operands], earlier)
        for sizes in wider:
            try:
                return self._compiled_for(sizes, operands)
            except IngotError as error:
                if self._builder.progress:
                    print(f"ingot: note: trying fewer sizes: {error}", file=sys.stderr)
        return self._compiled_for(exact, operands)

    def _compiled_for(self, sizes: Sizes, operands: Sequence[Operand]) -> Build:
        options = sizes.options([tensor.name for tensor in self._inputs])
        options["rungs"] = self._rungs if sizes.ranges else None
        note: dict[str, Any] = {"sizes": asdict(sizes), "values": {}}
        try:
            library, record = self._builder.build(options, note)
        except ModelError:
            # An input may decide a shape. Given its values, the compiler freezes it.
            small = {
                i: operand
                for i, operand in enumerate(operands)
                if np.prod(operand.shape) <= MOST_FROZEN_VALUES
                and (hasattr(np, operand.dtype) or operand.framework is NUMPY)
                and tuple(sizes.axes[i]) == operand.shape
            }
            if not small:
                raise
            note["values"] = {str(i): values_text(operand) for i, operand in small.items()}
            options["data"] = {self._numbers[i]: values_of(each) for i, each in small.items()}
            library, record = self._builder.build(options, note)
        return self._loaded(self._recorded(record), library)
