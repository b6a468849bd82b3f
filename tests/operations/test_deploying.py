"""The files in deploy/, checked without a cluster."""

import http.client
import json
import time

import kubernetes_validate
import pytest
import yaml
from pydantic import ValidationError

from service.runtime.settings import Settings
from tests.operations.helpers import line, slope_served
from tests.operations.programs import ROOT, start_nginx
from tests.servers import refusal, wait_until

MANIFEST = list(yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text()))
DEPLOYMENT, SERVICE, BUDGET = (each["spec"] for each in MANIFEST)
POD = DEPLOYMENT["template"]["spec"]
[CONTAINER] = POD["containers"]


def test_the_manifest_fits_the_apis_schema_and_its_parts_agree(monkeypatch):
    for resource in MANIFEST:
        kubernetes_validate.validate(resource, "1.34", strict=True)
    monkeypatch.setenv("FITLINE_PORT", "tcp://127.0.0.1:80")

    [port], [published] = CONTAINER["ports"], SERVICE["ports"]
    assert (port["containerPort"], port["name"]) == (Settings().port, published["targetPort"])
    selectors = [SERVICE["selector"], *(s["selector"]["matchLabels"] for s in (DEPLOYMENT, BUDGET))]
    assert selectors == [DEPLOYMENT["template"]["metadata"]["labels"]] * 3


def test_only_a_service_link_is_ignored_as_a_port(monkeypatch):
    monkeypatch.setenv("FITLINE_PORT", "9000")
    assert Settings().port == 9000
    monkeypatch.setenv("FITLINE_PORT", "http://localhost:9000")
    with pytest.raises(ValidationError):
        Settings()


def test_a_server_with_the_pods_environment_passes_its_probes_and_drains(launch, postgres):
    secret = {"api-keys": "key", "database-url": postgres.new_database()}
    env = {
        each["name"]: each.get("value") or secret[each["valueFrom"]["secretKeyRef"]["key"]]
        for each in CONTAINER["env"]
        if each["name"].startswith("FITLINE_")
    }
    assert {name.removeprefix("FITLINE_").lower() for name in env} <= Settings.model_fields.keys()
    drain = int(env["FITLINE_DRAIN_SECONDS"])
    assert drain + int(env["FITLINE_SHUTDOWN_SECONDS"]) < POD["terminationGracePeriodSeconds"]
    server = launch(env=env, database_url=env["FITLINE_DATABASE_URL"])

    def passes(kind):
        probe = CONTAINER[f"{kind}Probe"]["httpGet"]
        assert probe["port"] == CONTAINER["ports"][0]["name"]
        # The kubelet sends no key, and names the pod by its address.
        headers = {"Host": "192.0.2.7:8000", "Authorization": ""}
        return server.http.get(probe["path"], headers=headers).is_success

    assert all(map(passes, ("startup", "readiness", "liveness")))
    refusal(server.http.post("/fit", json=line(2)), 401)
    server.http.headers.update({"Authorization": "Bearer key", "Host": "fitline:8000"})
    server.fit(name="m", **line(2))

    stopped = time.monotonic()
    server.process.terminate()
    wait_until(lambda: not passes("readiness"), what="readiness to fail")
    assert passes("liveness")
    assert slope_served(server, "m") == 2
    assert server.process.wait(POD["terminationGracePeriodSeconds"]) == 0
    assert time.monotonic() - stopped >= drain


def test_nginx_passes_the_longest_url_and_headers(server, tmp_path, request):
    nginx, port = start_nginx(tmp_path, [server.port, server.port])
    request.addfinalizer(nginx.kill)

    def fit(url_bytes, header_bytes=0):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        # A number may have any count of zeros.
        url = "/fit?ridge=0.".ljust(url_bytes, "0")
        headers = {"Content-Type": "application/json", "X-Padding": "x" * header_bytes}
        connection.request("POST", url, json.dumps(line(2)), headers)
        with connection.getresponse() as reply:
            return reply.status, json.load(reply)

    for sizes in ((65_535,), (65_535, 900_000)):
        status, model = fit(*sizes)
        assert (status, model["coefficients"]) == (201, pytest.approx([2]))
    status, problem = fit(70_000)
    assert (status, problem["code"]) == (400, "malformed_request")
