import asyncio

import pytest

from invase_service.engine.options import Options
from invase_service.server import scheduler
from invase_service.server.service import Service
from invase_service.server.settings import Settings
from tests.support import DEMO, PENGUIN, random_penguins


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    monkeypatch.setattr(scheduler, "OVERDUE_SECONDS", 60)


def explained(service, model, rows, options, supplied=None):
    return service.explain_json(model, model.engine.batch(rows, supplied), options)[0]


def test_batched_requests_get_their_own_explanations():
    service = Service(Settings(path=DEMO))
    service.refresh()
    model, rows = service.registry.models["penguins"], random_penguins(5)
    good = [(rows[:2], Options()), (rows[2:], Options()), (rows, Options(max_features=1))]
    good += [([row], Options(0.99, reasons=True)) for row in rows]

    async def together(requests):
        calls = [service.batcher.explain(model, *request) for request in requests]
        return await asyncio.gather(*calls, return_exceptions=True)

    alone = [explained(service, model, *request) for request in good]
    assert asyncio.run(together(good)) == alone
    # Each request in a batch that fails is told to run alone.
    results = asyncio.run(together([*good, ([PENGUIN | {"sex": 3}], Options())]))
    assert results == [None, None, *alone[2:], None]


def test_batched_requests_keep_their_own_predictions():
    service = Service(Settings(path=DEMO))
    service.refresh()
    model, one = service.registry.models["penguins"], [{"Gentoo": 1}]
    sent = [one, None, [{"Adelie": 1}], one * 2, []]

    async def ask(predictions):
        return await service.batcher.explain(model, [PENGUIN], Options(), predictions)

    async def together():
        return await asyncio.gather(*map(ask, sent), return_exceptions=True)

    *good, spare, missing = asyncio.run(together())
    assert good == [explained(service, model, [PENGUIN], Options(), p) for p in sent[:3]]
    assert spare.faults[0].pointer == missing.faults[0].pointer == "/predictions"
