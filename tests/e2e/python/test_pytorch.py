"""`torch.compile(backend="ingot")` and `ingot.export`, on the device of --target."""

import copy
import warnings

import numpy as np
import pytest

import ingot
from models.harness.commands import run

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn = torch.nn


@pytest.fixture(autouse=True)
def device(pytestconfig):
    torch.manual_seed(0)
    torch.compiler.reset()
    name = "cpu" if pytestconfig.getoption("target") in ("cpu", "emulator") else "cuda"
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("error", ingot.FallbackWarning)
        torch.backends.cudnn.allow_tf32 = False
        yield name


def compiled(function, **options):
    from ingot.pytorch.backend import backend

    return torch.compile(function, backend=backend, **options)


def assert_alike(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, check_stride=True)


def small_network(device):
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(16, 5)).eval().to(device)


def test_changed_weights_are_noticed_however_they_change(device, builds):
    network, x = small_network(device), torch.randn(2, 3, 4, 4, device=device)
    fast = compiled(network)
    changes = [
        lambda: None,
        lambda: network[0].weight[0, 0].add_(1),
        lambda: network[1].running_mean.data.add_(1),
        lambda: setattr(network[5], "bias", nn.Parameter(torch.ones(5, device=device))),
        *[lambda: network.load_state_dict(small_network(device).state_dict())] * 3,
    ]
    for change in changes:
        change()
        for _ in range(3):
            assert_alike(fast(x), network(x))
    assert len(builds) == 5  # The last takes the weights as inputs.


def test_stamps_are_pytorchs_addresses_and_versions(device):
    from ingot.pytorch.stamps import Stamps

    with torch.inference_mode():
        uncounted = torch.ones(2, device=device)
    weight, other = (nn.Parameter(torch.ones(4, device=device)) for _ in range(2))
    view = torch.ones(8, device=device)[3:]
    stamps = Stamps([1, 2, 3])
    changes = [
        lambda: weight.add_(1),
        lambda: setattr(weight, "data", torch.zeros(4, device=device)),
        lambda: torch.utils.swap_tensors(weight, other),
        lambda: view.zero_(),
    ]
    for change in changes:
        change()
        found = np.frombuffer(stamps.read((7, weight, view, uncounted)), np.uint64).tolist()
        counted = [number for each in (weight, view) for number in (each.data_ptr(), each._version)]
        assert found == [*counted, uncounted.data_ptr(), 0]


def test_changed_weights_are_noticed_without_the_native_reader(device, monkeypatch):
    monkeypatch.setattr("ingot.pytorch.stamps.native_reader", lambda: None)
    layer, x = nn.Linear(64, 64).to(device), torch.randn(64, device=device)
    fast = compiled(layer)
    for _ in range(2):
        layer.weight[0, 0].add_(1)
        for _ in range(3):
            assert_alike(fast(x), layer(x))


def test_modules_of_one_class_keep_their_own_weights(device):
    layers, x = [nn.Linear(4, 4).to(device) for _ in range(2)], torch.randn(4, device=device)
    apply = compiled(lambda layer, x: layer(x))
    for layer in layers * 2:
        assert_alike(apply(layer, x), layer(x))


def test_dynamic_sizes_take_few_builds(device, builds):
    def attend(x, scale):
        scores = (x @ x.transpose(1, 2) * scale).softmax(-1)
        return (scores @ x).reshape(x.shape[0], -1) / x.shape[1]

    fast = compiled(attend, dynamic=True)
    for batch, length in [(2, 3), (4, 9), (3, 17), (7, 2), (2, 3)]:
        x = torch.randn(batch, length, 8, device=device)
        assert_alike(fast(x, 0.5), attend(x, 0.5))
    assert len(builds) == 2
    assert_alike(fast(x, 0.25), attend(x, 0.25))


def test_several_graphs_mutated_inputs_and_views(device):
    class Accumulator(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            x[0].mul_(2)
            self.total.add_(x.sum(0))
            torch._dynamo.graph_break()
            y = (x + self.total).t()
            return y, y[1], x[1:]

    eager = Accumulator().to(device)
    module = copy.deepcopy(eager)
    fast = compiled(module)
    for _ in range(3):
        ours = torch.randn(2, 3, device=device)
        theirs = ours.clone()
        results = [fast(ours), eager(theirs)]
        for _, row, rest in results:
            row.add_(1)
            rest.add_(1)
        assert_alike((results[0], ours, module.total), (results[1], theirs, eager.total))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda device: torch.enable_grad()(nn.Linear(3, 3).to(device).forward), "gradients"),
        (lambda device: nn.BatchNorm1d(3).to(device), "running statistics"),
        (lambda device: lambda x: x + torch.rand_like(x), "random numbers"),
        (lambda device: lambda x: torch.linalg.qr(x).R, "cannot export"),
        (lambda device: lambda x: torch.complex(x, x), "complex64"),
    ],
    ids=["gradients", "training", "random", "unsupported", "complex"],
)
def test_what_it_cannot_take_runs_in_pytorch_with_one_warning(device, make, reason):
    function, x = make(device), torch.randn(3, 3, device=device)
    fast = compiled(lambda x: function(x))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            torch.manual_seed(1)
            actual = fast(x)
            torch.manual_seed(1)
            expected = function(x)
            assert_alike(actual, expected)
            assert actual.requires_grad == expected.requires_grad
    (warning,) = [each for each in caught if each.category is ingot.FallbackWarning]
    assert reason in str(warning.message)


def test_autocast_other_types_and_graphs_that_compute_nothing(device):
    layer, x = nn.Linear(8, 8).to(device), torch.randn(4, 8, device=device)

    def mixed(x):
        rows = x.view(2, -1)
        torch._dynamo.graph_break()
        return layer(x), (rows > 0), rows.argmax(1), rows.double().sum()

    with torch.autocast(device, torch.bfloat16):
        (y, *rest), (wanted, *others) = compiled(mixed)(x), mixed(x)
    torch.testing.assert_close(y, wanted, rtol=2**-6, atol=2**-6)
    assert_alike(rest, others)


def test_a_bad_index_is_an_error_in_its_own_call(device):
    table = nn.Sequential(nn.Embedding(4, 64), nn.Linear(64, 64), nn.Linear(64, 2)).to(device)
    fast, ids = compiled(table), torch.tensor([0, 3], device=device)
    with torch.inference_mode():
        assert_alike(fast(ids), table(ids))
        with pytest.raises(ingot.InputError, match="out of range"):
            fast(ids + 1)
        assert_alike(fast(ids), table(ids))


def test_export_gives_a_standalone_program(device, tmp_path):
    network, x = small_network(device), torch.randn(2, 3, 4, 4, device=device)
    target = "cpu" if device == "cpu" else "auto"
    program = ingot.export(network, x, tmp_path / "net", target=target)
    assert_alike(program(x), network(x))
    np.save(tmp_path / "x.npy", x.cpu().numpy())
    np.save(tmp_path / "y.npy", network(x).cpu().numpy())
    run(tmp_path / "net", "--input", tmp_path / "x.npy", "--expect", tmp_path / "y.npy")
    with pytest.raises(ingot.ModelError, match="eval"):
        ingot.export(network.train(), x, tmp_path / "net")


class Shifts(nn.Module):
    """Writes to its input and to its buffer."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, *, scale, shift):
        self.calls.add_(1)
        return {"y": x.mul_(scale) + shift, "sign": x > 0}


def test_checking_an_export_changes_nothing(device, tmp_path):
    module, x = Shifts().to(device), torch.full((3,), 1.5, device=device)
    example = {"shift": x + 5, "x": x, "scale": x - 3}
    ingot.export(module, example, tmp_path / "net", target="cpu")
    assert module.calls == 0 and x.tolist() == [1.5] * 3


def test_an_export_may_give_a_size(tmp_path):
    class Counts(nn.Module):
        def forward(self, x):
            return x.shape[0], x + 1

    sizes = {"dynamic_shapes": ({0: "n"},), "dims": {"n": range(1, 5)}}
    program = ingot.export(Counts(), torch.ones(3), tmp_path / "net", target="cpu", **sizes)
    assert [each.tolist() for each in program(torch.ones(2))] == [2, [2, 2]]


@pytest.fixture
def mistranslate(monkeypatch):
    """Has the exporter write one ONNX operator in another's place."""
    export = torch.onnx.export

    def replace(right, wrong):
        def faulty(*arguments, **options):
            exported = export(*arguments, **options)
            (node,) = [each for each in exported.model.graph if each.op_type == right]
            node.op_type = wrong
            return exported

        monkeypatch.setattr(torch.onnx, "export", faulty)

    return replace


@pytest.mark.parametrize(
    ("function", "right", "wrong", "reason"),
    [
        (lambda x: x.sin(), "Sin", "Tanh", "away from"),
        (lambda x: x.argmax(1), "ArgMax", "ArgMin", "100% away from"),
        (lambda x: x.abs().sqrt(), "Abs", "Identity", "away from"),
        (lambda x: x[:1] * x[:, :1], "Mul", "MatMul", "has the shape"),
    ],
    ids=["floats", "integers", "nan", "shape"],
)
def test_a_mistranslated_graph_runs_in_pytorch(
    device, mistranslate, function, right, wrong, reason
):
    mistranslate(right, wrong)
    fast, x = compiled(function), torch.randn(8, 8, device=device)
    with pytest.warns(ingot.FallbackWarning, match=reason) as caught:
        for _ in range(2):
            assert_alike(fast(x), function(x))
    assert [each.category for each in caught].count(ingot.FallbackWarning) == 1


def test_a_mistranslated_export_leaves_the_older_program(mistranslate, tmp_path):
    mistranslate("Relu", "Abs")
    x, path = torch.randn(8), tmp_path / "net"
    path.write_text("older")
    with pytest.raises(ingot.ModelError, match="check=False"):
        ingot.export(nn.ReLU(), x, path, target="cpu")
    assert path.read_text() == "older"
    assert_alike(ingot.export(nn.ReLU(), x, path, target="cpu", check=False)(x), x.abs())
    assert_alike(compiled(nn.ReLU(), options={"check": False})(x), x.abs())


def test_a_pools_own_divisor_is_kept(device):
    """PyTorch 2.11's exporter drops it."""
    pool, x = nn.AvgPool2d(2, divisor_override=3), torch.randn(1, 2, 4, 4, device=device)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ingot.FallbackWarning)
        assert_alike(compiled(pool)(x), pool(x))


def test_rounding_that_a_model_amplifies_is_no_mistranslation(device):
    layers = [each for _ in range(24) for each in (nn.Linear(64, 64), nn.Tanh())]
    for layer in layers[::2]:
        nn.init.normal_(layer.weight, std=0.75)
    network, x = nn.Sequential(*layers).to(device), torch.randn(8, 64, device=device)
    state = torch.get_rng_state()
    y, expected = compiled(network, options={"precision": "fp16"})(x), network(x)
    assert (y - expected).norm() > 0.05 * expected.norm()
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_query_that_sees_no_key_gets_zeros(device, dtype):
    def attend(x, mask):
        return nn.functional.scaled_dot_product_attention(x, x, x, mask)

    x = torch.randn(2, 2, 8, 16, dtype=dtype)
    mask = torch.ones(2, 1, 8, 8, dtype=torch.bool).tril()
    mask[0, :, :, :3] = False
    y = compiled(attend, options={"check": False})(x.to(device), mask.to(device)).cpu()
    torch.testing.assert_close(y, attend(x, mask), rtol=2**-7, atol=2**-7)
    assert not y[0, :, :3].any()


def test_a_bfloat16_network_with_a_batch_norm(device):
    network = small_network(device).bfloat16()
    x = torch.randn(2, 3, 4, 4, dtype=torch.bfloat16, device=device)
    torch.testing.assert_close(compiled(network)(x), network(x), rtol=2**-5, atol=2**-5)


@pytest.mark.parametrize("mask", ["none", "padding", "causal", "both"])
def test_pytorchs_own_encoder_layers(device, builds, mask):
    layers = [
        nn.TransformerEncoderLayer(16, 2, 24, 0, activation, batch_first=True, norm_first=first)
        for activation, first in (("relu", False), ("gelu", True))
    ]
    layers = nn.ModuleList(layers).eval().to(device)
    for weight in layers.parameters():
        weight.add_(0.1 * torch.randn_like(weight))
    x, position = torch.randn(2, 5, 16, device=device), torch.arange(5, device=device)
    causal = position > position[:, None] if mask in ("causal", "both") else None
    padding = position > position[2:4, None] if mask in ("padding", "both") else None

    def encode(x, *masks):
        return layers[1](layers[0](x, *masks), *masks)

    actual = compiled(encode)(x, causal, padding)
    # On a GPU, the layer's fused path takes GELU's tanh form, which is up to 5e-4 off.
    layers.cpu()
    expected = encode(*(given if given is None else given.cpu() for given in (x, causal, padding)))
    assert_alike(actual, expected.to(device))
    assert len(builds) == 1
