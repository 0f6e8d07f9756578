"""Arrays of CuPy and PyTorch go in and come out without a copy, on their own streams and from any thread."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn import primitives

from ..contract.targets import assert_close

X = np.random.default_rng(0).standard_normal((300, 6), np.float32)


def network(architecture):
    return td.Network([td.Dense(20, "tanh"), td.BatchNorm(), td.Dense(1)], (6,), architecture=architecture, debug=False)


def check(y, x=X):
    assert_close({"y": y}, {"y": network("numpy").predict(x)}, "")


@pytest.fixture
def cupy(device):
    return pytest.importorskip("cupy")


def test_pytorch_and_we_take_turns(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    net, x = network(gpu), torch.from_numpy(X).cuda()
    for factor in (1, 2, 3):
        y = net.predict(x * factor)
        shared = torch.as_tensor(y, device="cuda")
        assert shared.data_ptr() == y.__cuda_array_interface__["data"][0]
        check((shared + 0).cpu().numpy(), X * factor)


def test_auto_keeps_device_arrays_on_the_device(cupy):
    net = network("auto")
    for _ in range(2):
        check(cupy.asarray(net.predict(cupy.asarray(X))).get())
        assert isinstance(net.predict(X), np.ndarray)


def test_a_producer_stream_is_waited_for_and_held(cupy, gpu):
    net, source, busy = network(gpu), cupy.asarray(X), cupy.ones((4096, 4096), "float32")
    x = cupy.zeros_like(source)
    net.predict(x)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for _ in range(10):
            busy = busy @ busy / 4096
        x[...] = source
        y = net.predict(x)
        x[...] = 0
        assert not stream.done
    check(np.asarray(y))


def test_other_types_and_strides_are_converted_on_the_device(cupy, gpu):
    net, x = network(gpu), cupy.asarray(X)
    for change in (
        lambda a: a.astype("float64"),
        lambda a: a[::-2],
        lambda a: a[1:],
        lambda a: a.T.copy().T,
        lambda a: a[:0],
    ):
        check(np.asarray(net.predict(change(x))), change(X))
    with pytest.raises(td.DataError, match="float16"):
        net.predict(x.astype("float16"))
    with pytest.raises(td.ShapeError, match="shape"):
        net.predict(x[:, :5].copy())


def test_fit_takes_device_arrays(cupy, gpu):
    y, weights = X[:, 0] > 0, []
    for place in (np.asarray, cupy.asarray):
        net = network(gpu)
        net.fit(place(X)[::-1], place(y)[::-1], epochs=1, progress=False)
        weights.append(net.get_weights())
    assert_close(*weights, gpu, slack=0)


def test_a_primitive_writes_into_the_callers_arrays(cupy, gpu):
    tanh = primitives.Activation(X.shape, "tanh").on(gpu, training=True)
    out, scratchpad = (
        cupy.zeros(X.size + 1, "float32")[1:].reshape(X.shape),
        cupy.empty(tanh.scratchpad_bytes + 1, "uint8"),
    )
    result = tanh.forward(cupy.asarray(X), out=out, scratchpad=scratchpad)
    dx = cupy.asarray(tanh.backward(result, cupy.ones_like(out))["x"])
    assert_close({"y": out.get(), "dx": dx.get()}, {"y": np.tanh(X), "dx": 1 - np.tanh(X) ** 2}, gpu)
    with pytest.raises(td.OptionError, match="on the device"):
        tanh.forward(X, scratchpad=np.empty(4096, np.uint8))


def test_repeated_calls_of_a_primitive_follow_their_arrays(device):
    """Calls that look like the one before skip its checks, which those that differ must not."""
    from tmva_dnn.backends.cuda.arrays import DeviceArray

    tanh = primitives.Activation(X.shape, "tanh").on("cuda", training=True)
    for turn, (there, events) in enumerate([(True, 300)] * 3 + [(False, 300)] * 2 + [(True, 7)] * 2):
        x = X[:events] + turn / 4
        result = tanh.forward(DeviceArray.of(device, x) if there else x)
        found = {"y": result["y"], "dx": tanh.backward(result, x)["x"]}
        assert all(isinstance(array, DeviceArray) == there for array in found.values())
        expected = {"y": np.tanh(x), "dx": x * (1 - np.tanh(x) ** 2)}
        assert_close({name: np.asarray(array) for name, array in found.items()}, expected, turn)
    with pytest.raises(td.ShapeError, match="float32"):
        tanh.forward(DeviceArray.of(device, X[:7].astype(np.float64)))


def test_threads_predict_and_train_at_once(gpu):
    shared = network(gpu)

    def work(number):
        net = network(gpu)
        net.fit(X, X[:, 0] > 0, epochs=2, batch_size=16, progress=False)
        return shared.predict(X * number), net.get_weights()

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(8)))
    for number, (y, weights) in enumerate(results):
        check(y, X * number)
        assert_close(weights, results[0][1], number, slack=0)
