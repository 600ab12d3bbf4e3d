"""One script for `io_binding` and `OrtValue`, run with ONNX Runtime and with Ingot."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ingot

MODEL = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
    g (float[2,3] x, float[3] b) => (float[2,3] y, int64[2,?] found) {
      s = Add(x, b)  y = Relu(s)  found = NonZero(y) }""").SerializeToString()
X, B = np.float32([[1, -2, 3], [-4, 5, -6]]), np.float32([0.5, 1, 1.5])


@pytest.fixture
def device(pytestconfig):
    return "cpu" if pytestconfig.getoption("target") in ("cpu", "emulator") else "cuda"


def script(runtime, device):
    session = runtime.InferenceSession(MODEL, providers=["CPUExecutionProvider"])
    if device == "cuda":
        session.set_providers(["CUDAExecutionProvider"])
    x, b = (runtime.OrtValue.ortvalue_from_numpy(each.copy(), device, 0) for each in (X, B))
    assert x.device_name() == device
    binding = session.io_binding()
    binding.bind_input("x", device, 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_cpu_input("b", B)
    binding.bind_output("found", device)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    seen = binding.copy_outputs_to_cpu()
    seen += [(each.shape(), each.data_type()) for each in binding.get_outputs()]

    x.update_inplace(-X)
    y = runtime.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32, device, 0)
    found = np.zeros((2, 3), np.int64)
    binding.clear_binding_outputs()
    binding.bind_ortvalue_input("b", b)
    binding.bind_ortvalue_output("y", y)
    binding.bind_output("found", "cpu", 0, onnx.TensorProto.INT64, found.shape, found.ctypes.data)
    session.run_with_iobinding(binding)
    (again,) = session.run_with_ort_values(["y"], {"x": y, "b": b})
    return [*seen, y.numpy(), found, again.numpy(), *session.run(["y"], {"x": x, "b": B})]


def test_a_script_gives_what_onnx_runtime_does(device):
    np.testing.assert_equal(script(ingot, device), script(onnxruntime, "cpu"))


def test_a_buffer_that_does_not_fit_is_refused_and_left_alone():
    session = ingot.InferenceSession(MODEL, providers=["CPUExecutionProvider"])
    binding, small = session.io_binding(), np.zeros(2, np.float32)
    binding.bind_cpu_input("x", X)
    binding.bind_cpu_input("b", B)
    with pytest.raises(ingot.InputError, match="no output is bound"):
        session.run_with_iobinding(binding)
    binding.bind_ortvalue_output("y", ingot.OrtValue.ortvalue_from_numpy(small))
    with pytest.raises(ingot.InputError, match=r"float32 \[2, 3\], but is bound as float32 \[2\]"):
        session.run_with_iobinding(binding)
    assert not small.any()
