"""No route ignores an option or a body."""

import pytest

from tests.servers import expect, refusal

LINE = {"X": [[1], [2], [3]], "y": [2, 3, 5]}
LENIENT = {"/", "/models/{ref}/report", "/health/live", "/health/ready"}
LENIENT |= {"/v2/health/live", "/v2/health/ready"}


@pytest.fixture
def versions(server, name):
    for _ in range(2):
        server.fit(**LINE, name=name)
    return lambda: len(expect(server.http.get(f"/models/{name}/versions"), 200)["versions"])


def test_deleting_with_a_version_in_the_wrong_place_deletes_nothing(server, name, versions):
    def delete(path=f"/models/{name}", **request):
        return server.http.request("DELETE", path, **request)

    refusal(delete(params={"version": 2}), 422, "unknown_option", "name@2")
    refusal(delete(json={"version": 2}), 422, "unexpected_body", "name@2")
    refusal(delete(content=iter([b"version=2"])), 422, "unexpected_body")
    assert versions() == 2
    assert delete(f"/models/{name}@2?", content=iter([])).status_code == 204
    assert versions() == 1


def test_every_route_refuses_what_it_does_not_know(server, name, versions):
    values = {"name": name, "ref": name, "alias": "live", "version": 1, "id": "0" * 32}
    for template, operations in server.http.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            content = operation.get("requestBody", {}).get("content", {})
            body = content.get("application/json", {}).get("example")
            path = template.format(**values)

            queried = server.http.request(method, path, params={"colour": "red"}, json=body)
            sent = server.http.request(method, path, json=(body or {}) | {"colour": "red"})

            if template in LENIENT:
                assert queried.status_code == sent.status_code == 200
            else:
                refusal(queried, 422, "unknown_option", "colour")
                refusal(sent, 422, None if body else "unexpected_body")
    assert versions() == 2


def test_a_query_key_may_repeat_only_with_the_same_value(server, name, versions):
    for path in (f"/models/{name}/summary?level=0.9&level=", "/models?limit=1&limit=", "/?q=a&q="):
        refusal(server.http.get(path + "0.5"), 422, "conflicting_option")
    assert server.http.get(f"/models/{name}/summary?level=0.9&level=0.9").json()["level"] == 0.9
    refusal(server.http.get("/models?limt=1"), 422, "unknown_option", "Did you mean 'limit'")


def test_an_alias_takes_its_version_from_the_query_or_the_body(server, name, versions):
    path = f"/models/{name}/aliases/live"

    assert expect(server.http.put(f"{path}?version=2"), 200)["version"] == 2
    refusal(server.http.put(f"{path}?version=2", json={"version": 1}), 422, "conflicting_option")
    refusal(server.http.put(f"{path}?version=2", json=[1]), 400, "malformed_json")


def test_v2_ignores_only_unknown_parameters(server, name, versions):
    X = {"name": "X", "shape": [1, 1], "datatype": "FP64", "data": [1]}

    def infer(**body):
        return server.http.post(f"/v2/models/{name}/infer", json={"inputs": [X]} | body)

    expect(infer(parameters={"priority": 1}, model_name=name), 200)
    refusal(infer(interval="prediction"), 422, "unknown_option", "parameters")
    refusal(infer(inputs=[X | {"contents": [2]}]), 422, "unknown_option", "contents")
    refusal(infer(outputs=[{"name": "predictions", "level": 1}]), 422, "unknown_option")


def test_a_huge_limit_is_named_briefly(server):
    reply = server.http.post("/fit", json={"X": [[1], [2]], "y": [1, 2], "ridge": 1e300})

    refusal(reply, 422, "invalid_option", "ridge", "1e+200.")
