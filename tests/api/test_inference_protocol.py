"""Open Inference Protocol v2, through the real clients."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.servers import clean_environment, refusal


@pytest.fixture(scope="module")
def client(server):
    server.fit(X=[[0, 0], [1, 0], [0, 1]], y=[1, 3, 4], name="v2-plane")
    server.fit(X=[[0, 0], [1, 0], [0, 1]], y=[0, 1, 1], name="v2-plane")
    rows = [[0, "a"], [1, "a"], [0, "é"], [1, "é"], [2, "a"]]
    server.fit(X=rows, y=[1, 3, 11, 13, 5], columns=["x", "g"], name="v2-named")
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as connected:
        yield connected


def tensor(name, array, binary=True):
    made = triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return made.set_data_from_numpy(array, binary_data=binary)


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("v2-plane", "1")
    assert not client.is_model_ready("nobody")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert client.get_model_metadata("v2-plane")["inputs"] == [
        {"name": "X", "datatype": "FP64", "shape": [-1, 2]}
    ]
    assert [each["datatype"] for each in client.get_model_metadata("v2-named")["inputs"]] == [
        "FP64",
        "BYTES",
    ]


@pytest.mark.parametrize("rows", [1, 150_000])
@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
def test_a_matrix_on_the_clients_defaults_and_as_json(client, rows, binary, dtype):
    X = np.random.default_rng(0).integers(-99, 99, (rows, 2)).astype(dtype)
    outputs = None if binary else [triton.InferRequestedOutput("predictions", binary_data=False)]

    result = client.infer(
        "v2-plane", [tensor("X", X, binary)], "1", outputs, request_id="r7", priority=1
    )

    assert result.as_numpy("predictions").tolist() == (1 + X @ [2, 3]).tolist()
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("r7", "1")
    assert ("data" in result.get_output("predictions")) != binary


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_one_input_for_each_feature(client, binary, compression):
    inputs = [
        tensor("g", np.array(["é", "a"], object), binary),
        tensor("x", np.array([[5.0], [6]]), binary),
    ]

    result = client.infer(
        "v2-named",
        inputs,
        request_compression_algorithm=compression,
        parameters={"check_range": True},
    )

    assert result.as_numpy("predictions").tolist() == pytest.approx([21, 13])
    assert result.as_numpy("extrapolated").tolist() == [True, True]


def test_errors_reach_the_client_with_their_cause(client):
    with pytest.raises(InferenceServerException, match="takes 2"):
        client.infer("v2-plane", [tensor("X", np.ones((1, 3)))])
    with pytest.raises(InferenceServerException, match="no column 'x1'"):
        client.infer("v2-plane", [tensor("X0", np.ones(2))])
    with pytest.raises(InferenceServerException, match="no model 'nobody'"):
        client.infer("nobody", [tensor("X", np.ones((1, 2)))])
    with pytest.raises(InferenceServerException, match="no output 'other'"):
        client.infer(
            "v2-plane",
            [tensor("X", np.ones((1, 2)))],
            outputs=[triton.InferRequestedOutput("other")],
        )


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(
    "change",
    [
        {"shape": [3, 2]},
        {"shape": [-1, 2]},
        {"datatype": "FP128"},
        {"data": [[1], [2, 3, 4]]},
        {"parameters": {"binary_data_size": 32}},
    ],
    ids=str,
)
def test_malformed_tensors(server, change):
    good = {"name": "X", "shape": [2, 2], "datatype": "FP64", "data": [[1, 2], [3, 4]]}

    def infer(entry):
        return server.http.post("/v2/models/v2-plane/infer", json={"inputs": [entry]})

    assert infer(good).json()["outputs"][0]["data"] == [3, 7]
    problem = refusal(infer(good | change), 400, "malformed_tensor")
    assert problem["error"] == problem["detail"]


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("binary", [False, True])
def test_kserves_rest_client(server, kserve_python, binary):
    script = f"""
import asyncio, numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig

async def main():
    client = InferenceRESTClient(RESTConfig(protocol="v2"))
    assert await client.is_server_live({server.url!r})
    assert await client.is_server_ready({server.url!r})
    assert await client.is_model_ready({server.url!r}, "v2-plane")
    X = InferInput("X", [2, 2], "FP64")
    X.set_data_from_numpy(np.array([[1.0, 2], [3, 4]]), binary_data={binary})
    request = InferRequest("v2-plane", [X], parameters={{"binary_data_output": {binary}}})
    reply = await client.infer({server.url!r}, request, model_name="v2-plane")
    print(reply.outputs[0].as_numpy().tolist())

asyncio.run(main())
"""
    done = subprocess.run(
        [kserve_python, "-c", script], capture_output=True, text=True, env=clean_environment()
    )

    assert done.stdout.splitlines()[-1:] == ["[3.0, 7.0]"], done.stderr


@pytest.fixture(scope="module")
def kserve_python():
    """KServe pins libraries that Fitline needs newer, so it has an environment of its own."""
    python = Path(__file__).parents[2] / ".venv-kserve/bin/python"
    if not python.exists():
        pytest.skip("KServe is not installed; scripts/install-kserve does that")
    return python


@pytest.mark.parametrize("rows", [1, 30_000, 300_000])
@pytest.mark.parametrize("binary", [True, False])
def test_numeric_columns_in_any_order(client, rows, binary):
    X = np.random.default_rng(0).integers(-99, 99, (rows, 2)).astype(float)
    inputs = [tensor("x1", X[:, 1], binary), tensor("x0", X[:, 0], binary)]

    result = client.infer("v2-plane", inputs, "1")

    assert result.as_numpy("predictions").tolist() == (1 + X @ [2, 3]).tolist()


def test_binary_columns_of_floats_can_hold_a_category(server, client):
    server.fit(
        X=[[0, 1], [1, 1], [0, 2], [1, 2]], y=[1, 3, 11, 13], categorical=["x1"], name="v2-c"
    )
    inputs = [tensor("x1", np.array([2.0, 1])), tensor("x0", np.array([5.0, 6]))]

    assert client.infer("v2-c", inputs).as_numpy("predictions").tolist() == pytest.approx([21, 13])
