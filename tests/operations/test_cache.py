"""What loading a model claims, how often it is factorised for intervals, and what is kept."""

import shutil
import time
from contextlib import closing

import pytest

from fitline.options import AppendOptions
from service.features.fit.saving import Write
from service.model.model import Model
from service.model.stored import Statistics
from service.runtime.errors import ConflictError, TooLargeError
from service.runtime.settings import Settings
from service.runtime.workspace import Workspace
from service.services import Services
from tests.operations.helpers import NPY, as_npy, random_rows, together
from tests.operations.programs import ROOT
from tests.servers import expect


@pytest.fixture
def cache_of(server, monkeypatch, request):
    """Makes a cache over the shared server's store, too small for what `model` needs."""
    factorised, factorise = [], Model.inference

    def counted(model):
        factorised.append(model.description["model"])
        time.sleep(0.05)  # So that requests overlap.
        return factorise(model)

    monkeypatch.setattr(Model, "inference", counted)

    def make(model, budget):
        url = server.settings["database_url"]
        measuring = Services(Settings(database_url=url))
        stored = measuring.store.model(model)
        size, kept = stored.inference_bytes, factorise(stored).nbytes
        measuring.close()
        limits = {"cache_bytes": kept // 2, "memory_bytes": int(budget * size)}
        services = Services(Settings(database_url=url).model_copy(update=limits))
        request.addfinalizer(services.close)
        return services, factorised

    return make


def fit(server, **options):
    return expect(server.send("/fit", as_npy(random_rows(400, 300)), NPY, **options), 201)["model"]


def intervals(services, model):
    return services.cache.intervals(services.cache.get(model)[0])


def test_a_wide_model_is_factorised_once_and_kept_within_half_the_budget(server, cache_of):
    first, *others = (fit(server) for _ in range(6))
    services, factorised = cache_of(first, budget=1)

    together(lambda _: intervals(services, first), range(4))
    intervals(services, first)
    assert factorised == [first]

    for model in (others[0], first, *others, first):
        intervals(services, model)
    assert factorised == [first, *others, first]
    assert services.cache.size <= services.resources.memory.total // 2
    assert services.resources.memory.used == 0


def test_intervals_that_need_more_than_the_budget_are_refused_before_the_work(server, cache_of):
    model = fit(server)
    services, factorised = cache_of(model, budget=0.9)

    with pytest.raises(TooLargeError, match="FITLINE_MEMORY_BYTES"):
        intervals(services, model)

    assert factorised == []


def test_the_reason_for_having_no_intervals_is_kept_too(server, cache_of):
    model = fit(server, ridge=1)
    services, factorised = cache_of(model, budget=3)

    for _ in range(2):
        with pytest.raises(ConflictError, match="Ridge"):
            intervals(services, model)

    assert len(factorised) <= 1


def append(services, model):
    write = Write(services, Workspace(services.resources))
    return write.append(model.partition("@")[0], AppendOptions(), lambda parent: None, list)


@pytest.mark.parametrize("use", [intervals, append])
def test_a_model_too_large_to_load_is_refused_unread(server, cache_of, monkeypatch, use):
    model = fit(server)
    services, _ = cache_of(model, budget=0.1)
    monkeypatch.setattr(Statistics, "model_validate_json", lambda _: pytest.fail("It was read."))

    with pytest.raises(TooLargeError, match="FITLINE_MEMORY_BYTES"):
        use(services, model)


def test_a_first_prediction_claims_the_whole_model_only_in_format_1(tmp_path, monkeypatch):
    monkeypatch.setattr("service.runtime.workspace.TRIVIAL_BYTES", 0)  # These models are small.
    shutil.copy(ROOT / "tests/stored/format-1/store.db", tmp_path)
    settings = Settings(database_url=f"sqlite:///{tmp_path}/store.db", memory_bytes=100)

    with closing(Services(settings)) as services:
        write = Write(services, Workspace(services.resources))
        write.save("current", services.store.model("sensor")).result()

        assert services.cache.get("current")[0].reference == "current@1"
        with pytest.raises(TooLargeError, match="FITLINE_MEMORY_BYTES"):
            services.cache.get("sensor")
