"""Work that grows with a model's keys is done once, and not on the event loop."""

import asyncio
import threading
from types import SimpleNamespace

import httpx
import pytest

from service.app import in_process
from service.model import whole_codes
from service.model.predictor import Predictor
from service.tables.cells import level_names

_ROWS = [{"x": x, "k": k, "y": 2 * x + k} for k in range(500) for x in (0, 1, 3)]
_REQUESTS = [
    {"records": [{"x": 5, "k": 7}]},
    {"records": [{"x": 5, "k": 7.0}]},
    {"records": [{"x": 5, "k": "7"}]},
    {"X": [[5, 7]] * 2000},
]


async def _fit_and_predict(role, between, **settings):
    async with (
        in_process(**settings) as app,
        httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http,
    ):
        fit = {"name": "m", "records": _ROWS, "target": "y", role: ["k"]}
        (await http.post("/fit", json=fit)).raise_for_status()
        between()
        for rows in _REQUESTS * 2:
            reply = await http.post("/predict", json={"model": "m"} | rows)
            assert reply.json()["predictions"][0] == pytest.approx(17)


@pytest.mark.parametrize("role", ["group_by", "absorb"])
def test_the_keys_are_not_read_on_the_event_loop(monkeypatch, role):
    threads = []

    def watched(pattern):
        def fullmatch(text):
            threads.append(threading.current_thread())
            return pattern.fullmatch(text)

        return SimpleNamespace(fullmatch=fullmatch)

    monkeypatch.setattr(whole_codes, "_WHOLE", watched(whole_codes._WHOLE))
    monkeypatch.setattr(level_names, "_NUMBER", watched(level_names._NUMBER))

    asyncio.run(_fit_and_predict(role, threads.clear))

    assert len(threads) >= 500
    assert threads.count(threading.current_thread()) < 50


@pytest.mark.parametrize("role", ["group_by", "absorb"])
def test_keys_that_outgrow_the_cache_are_loaded_once(monkeypatch, role):
    loads, make = [], Predictor.__init__
    monkeypatch.setattr(Predictor, "__init__", lambda *given: loads.append(make(*given)))

    asyncio.run(_fit_and_predict(role, loads.clear, cache_bytes=50_000))

    assert len(loads) == 1
