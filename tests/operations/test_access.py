"""Keys, Host names, cross-site requests and the address that is listened on."""

import re
import sys

import psutil
import pytest

from tests.operations.helpers import line, run_fitline, slope_served
from tests.operations.programs import unshared
from tests.servers import Server, expect, refusal, wait_until

FULL, OTHER, READ = "full-key-7d2e", "other-key-91aa", "read-key-c03b"
OPEN = {"/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"}
READING_POSTS = {
    *("/predict", "/predict/batch", "/evaluate", "/evaluate/models", "/models/{ref}/test"),
    *("/v2/models/{name}/infer", "/v2/models/{name}/versions/{version}/infer"),
}
PARAMETERS = {"name": "demo", "ref": "demo", "alias": "live", "version": 1, "id": "0" * 32}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    keys = {"api_keys": f"{FULL}, {OTHER}", "read_keys": READ}
    server = Server(tmp_path_factory.mktemp("locked"), access_log=True, **keys)
    try:
        server.start().http.post("/fit", json=line(2) | {"name": "demo"}, headers=bearer(FULL))
        yield server
    finally:
        server.kill()
    assert not re.search(f"{FULL}|{OTHER}|{READ}", server.log)


def test_every_route_with_no_key_a_wrong_key_and_a_read_key(locked):
    paths = expect(locked.http.get("/openapi.json"), 200)["paths"]
    assert paths.keys() >= OPEN | READING_POSTS | {"/", "/metrics", "/fit", "/jobs/{id}"}
    for template, operations in paths.items():
        for method, operation in operations.items():
            content = operation.get("requestBody", {}).get("content", {})
            body = content.get("application/json", {}).get("example")

            def send(headers, method=method, template=template, body=body):
                path = template.format(**PARAMETERS)
                return locked.http.request(method, path, json=body, headers=headers)

            for headers in ({}, bearer(FULL[:-1]), bearer(f"{FULL}x"), {"Authorization": FULL}):
                if template in OPEN:
                    assert send(headers).status_code == 200
                else:
                    refusal(response := send(headers), 401, "unauthorized")
                    assert response.headers["www-authenticate"].startswith("Basic")
            if (method == "get" and "export" not in template) or template in READING_POSTS:
                assert send(bearer(READ)).status_code == (404 if "{id}" in template else 200)
            else:
                refusal(send(bearer(READ)), 403, "read_only_key")

    assert locked.http.get("/models/demo", headers=bearer(READ)).json()["version"] == 1


def test_a_read_key_gets_no_training_rows(locked, name):
    body = line(2) | {"name": name, "keep_sample": True}
    expect(locked.http.post("/fit", json=body, headers=bearer(FULL)), 201)

    def get(path, key):
        return locked.http.get(f"/models/{name}/{path}", headers=bearer(key))

    assert 'id="points"' in get("report", FULL).text
    report = get("report", READ).text
    assert 'id="points"' not in report
    assert 'id="fitted"' in report
    assert "only to a full API key" in report
    assert expect(get("export", FULL), 200)["statistics"]["sample"]
    refusal(get("export", READ), 403, "read_only_key", "format=onnx")
    assert get("export?format=onnx", READ).status_code == 200


def test_only_the_docs_are_open_among_the_unlisted_paths(locked):
    for path in ("/docs", "/docs/assets/swagger-ui.css"):
        assert locked.http.get(path).status_code == 200
    for path in ("/v2/", "/nowhere", "/health/live/", "/health/ready%0A", "/docsx", "//models"):
        refusal(locked.http.get(locked.url + path), 401)
    for path in ("/docs/%2E%2E/models", "/docs/assets/%2E%2E/__init__.py"):
        refusal(locked.http.get(path), 404)


def test_a_key_may_be_a_basic_password_and_then_any_host_name_is_served(locked):
    assert locked.http.get("/", auth=("anyone", READ), headers={"Host": "a.test"}).is_success
    refusal(locked.http.get("/", auth=(READ, "")), 401)
    for header in ("Basic !", "Basic YQ", "Bearer", b"Bearer \xff"):
        refusal(locked.http.get("/", headers={"Authorization": header}), 401)


def test_idempotency_keys_belong_to_their_caller(locked, name):
    def fit(key):
        headers = bearer(key) | {"Idempotency-Key": "same"}
        return expect(locked.http.post("/fit", json=line(1) | {"name": name}, headers=headers), 201)

    assert [fit(key)["version"] for key in (FULL, OTHER, FULL)] == [1, 2, 1]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_cross_site_writes_are_refused_with_or_without_keys(server, locked, name, headers):
    for each in (server, locked):
        sent = headers | bearer(FULL)
        response = each.http.post("/fit", json=line(1) | {"name": name}, headers=sent)
        refusal(response, 403, "cross_site")
        refusal(each.http.delete(f"/models/{name}", headers=sent), 403, "cross_site")
        refusal(each.http.get(f"/models/{name}", headers=sent), 404)


def test_the_servers_own_pages_may_write(server):
    for headers in ({"Origin": server.url}, {"Sec-Fetch-Site": "same-origin"}):
        expect(server.http.post("/fit", json=line(1), headers=headers), 201)


def test_without_keys_only_loopback_and_allowed_names_are_served(launch):
    server = launch(allowed_hosts="fitline,Models.Example:8000")
    for host in ("localhost:1", "127.0.0.1", "[::1]:8000", "fitline:8000", "MODELS.example"):
        assert server.http.get("/models", headers={"Host": host}).status_code == 200
    for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test", "fitline2", ""):
        headers = {"Host": host}
        refusal(server.http.get("/models", headers=headers), 403, "host_not_allowed")
        refusal(server.http.post("/predict", headers=headers), 403, "host_not_allowed")
        assert server.http.get("/health/live", headers=headers).status_code == 200


def test_it_listens_only_on_loopback_by_default(server):
    sockets = psutil.Process(server.process.pid).net_connections("inet")
    assert [tuple(s.laddr) for s in sockets if s.status == "LISTEN"] == [("127.0.0.1", server.port)]


@pytest.mark.parametrize("setting", [{}, {"no_auth": True}, {"read_keys": READ}])
def test_listening_beyond_loopback_needs_a_key_or_consent(launch, setting):
    # In a network of its own, which nothing can reach.
    command = [*unshared("--net"), sys.executable, "-m", "service"]
    server = launch(wait=False, command=command, host="0.0.0.0", **setting)

    wait_until(lambda: server.process.poll() is not None or "running on" in server.log, 120)

    if setting:
        assert "running on http://0.0.0.0" in server.log
    else:
        assert server.process.returncode == 1
        assert "FITLINE_API_KEYS" in server.log


def test_a_proxy_prefix_neither_opens_nor_closes_a_route(launch):
    server = launch(root_path="/ml", api_keys=FULL)
    refusal(server.http.post("/predict", json={}), 401)
    server.http.headers.update(bearer(FULL))

    response = server.http.post("/fit", json=line(2) | {"name": "m"})

    assert response.headers["location"] == "/ml/models/m@1"
    assert slope_served(server, "m") == 2


def test_a_port_in_use_is_a_failure_to_start(server, tmp_path):
    for workers in (1, 2):
        store = f"sqlite:///{tmp_path}/store.db"
        result = run_fitline(
            "serve", "--port", server.port, "--workers", workers, "--database-url", store
        )
        assert result.returncode == 3
        assert "already in use" in result.stderr
