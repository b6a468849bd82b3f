"""The GPU path without a GPU. Like CuPy, its stand-in refuses to mix its arrays with NumPy's."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import sparse

import solvers
from solvers import plan
from solvers.rows import gpu
from solvers.rows.source import Shape
from tests.oracles import assert_near, lstsq, theta_of


def unwrap(value, strict=True):
    if isinstance(value, list | tuple):
        return type(value)(unwrap(each, strict) for each in value)
    if strict and isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("A host array met a device array.")
    return value.held if isinstance(value, DeviceArray) else value


def wrap(value):
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, held):
        self.held = held

    def __array__(self, *_, **__):
        raise TypeError("A device array was copied to the host implicitly.")

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        keywords = {key: unwrap(value) for key, value in keywords.items()}
        return wrap(getattr(ufunc, method)(*unwrap(inputs), **keywords))

    def __array_function__(self, function, types, arguments, keywords):
        return wrap(function(*unwrap(arguments, strict=function is not np.asarray), **keywords))

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.held, name)
        return (lambda *a, **k: wrap(found(*unwrap(a), **k))) if callable(found) else wrap(found)

    def __getitem__(self, index):
        return wrap(self.held[unwrap(index)])

    def __setitem__(self, index, value):
        self.held[unwrap(index)] = unwrap(value)

    def __len__(self):
        return len(self.held)

    def __float__(self):
        return float(self.held)

    def __bool__(self):
        return bool(self.held)

    def set(self, host, stream):
        self.held[...] = host

    def get(self):
        return self.held.copy()


class Stream(nullcontext):
    def __init__(self, non_blocking=False):
        super().__init__()

    def synchronize(self):
        pass


@pytest.fixture
def uploads(monkeypatch):
    sizes = []

    def empty(size, dtype):
        sizes.append(size)
        return DeviceArray(np.empty(size, dtype))

    cuda = SimpleNamespace(Stream=Stream, get_current_stream=Stream, alloc_pinned_memory=bytearray)
    cupy = SimpleNamespace(ndarray=DeviceArray, empty=empty, cuda=cuda)
    monkeypatch.setattr(gpu, "find_cupy", lambda: cupy)
    monkeypatch.setattr(gpu, "BLOCK_CELLS", 1 << 20)
    monkeypatch.setattr(gpu, "_STAGE_CELLS", 1 << 18)
    return sizes


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("route", ["closed_form", "summary", "rows"])
def test_blocks_staged_to_the_device_give_the_right_answer(
    uploads, monkeypatch, route, weighted, order
):
    rng = np.random.default_rng(0)
    X = np.asarray(rng.normal(100, size=(100_000, 30)), order=order)
    y = X @ rng.normal(size=30) + 1e-3 * rng.normal(size=100_000) + 1000
    weights = rng.uniform(0.5, 2, 100_000) if weighted else None
    if route == "rows":
        monkeypatch.setattr(plan, "_descends_on_summary", lambda *_: False)
    solver = "closed_form" if route == "closed_form" else "gradient_descent"

    solution = solvers.fit(X, y, weights=weights, solver=solver, device="gpu")

    assert solution.device == "gpu"
    assert 0 < max(uploads) < X.size
    assert_near(theta_of(solution), lstsq(X, y, weights), 1e-10)


def test_auto_leaves_even_large_data_on_the_cpu(uploads):
    assert not gpu.takes_gpu(Shape(count=10**7, terms=1000), "auto")
    assert solvers.fit([[1], [2], [4]], [1, 2, 3]).device == "cpu"
    assert not uploads


def test_a_gpu_that_is_absent_or_unsuitable_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(gpu, "find_cupy", lambda: None)
    with pytest.raises(solvers.InvalidOptionError, match="gpu extra"):
        solvers.fit([[1], [2]], [1, 2], device="gpu")
    with pytest.raises(solvers.InvalidOptionError, match="dense"):
        solvers.fit(sparse.eye_array(3), [1, 2, 3], device="gpu")
