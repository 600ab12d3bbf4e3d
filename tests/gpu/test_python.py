"""The Python package on tensors that are on a GPU."""

import numpy as np
import pytest

import ingot
from models.harness.deployment import Lookup, inputs_for
from tests.support.foreign import Foreign

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("python")]
INPUTS = inputs_for(1)
EXPECTED = Lookup().outputs(INPUTS)["y"]


@pytest.fixture(scope="module")
def session(gpu_ingot, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INGOT", str(gpu_ingot.path))
        model = Lookup().save(tmp_path_factory.mktemp("python"))
        yield ingot.InferenceSession(model, consts={"size": np.array([EXPECTED.size])})


def test_numpy(session):
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    np.testing.assert_array_equal(session.run(["y"], INPUTS)[0], EXPECTED)


def test_pytorch_tensors_stay_on_the_gpu_and_follow_their_stream(session):
    torch = pytest.importorskip("torch")
    feed = {name: torch.from_numpy(value).cuda() for name, value in INPUTS.items()}
    session.run(None, feed)
    late = torch.zeros_like(feed["x"])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        late.copy_(feed["x"])
        (y,) = session.run(["y"], feed | {"x": late})
    assert y.is_cuda
    np.testing.assert_array_equal(y.cpu().numpy(), EXPECTED)
    with pytest.raises(ingot.InputError, match="out of range"):
        session.run(None, feed | {"ids": feed["ids"] + 64})


def test_cupy_arrays_and_plain_dlpack(session):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        feed = {name: cupy.asarray(value) for name, value in INPUTS.items()}
        (y,) = session.run(["y"], feed | {"x": cupy.asfortranarray(feed["x"])})
        np.testing.assert_array_equal(y.get(), EXPECTED)
        (y,) = session.run(["y"], {name: Foreign(value) for name, value in feed.items()})
    np.testing.assert_array_equal(y, EXPECTED)
