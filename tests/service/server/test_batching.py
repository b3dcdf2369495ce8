import asyncio
import threading
from functools import partial

from invase_service import InvalidInput
from invase_service.engine.options import Options
from invase_service.server.service import Service
from invase_service.server.settings import Settings
from tests.support import DEMO, PENGUIN, random_penguins


def test_batched_requests_get_their_own_explanations_and_their_own_errors():
    service = Service(Settings(path=DEMO))
    service.refresh()
    model, rows = service.registry.models["penguins"], random_penguins(5)
    good = [(rows[:2], Options()), (rows[2:], Options()), (rows, Options(max_features=1))]
    good += [([row], Options(0.99, reasons=True)) for row in rows]

    async def together(requests):
        calls = [service.batcher.explain(model, *request) for request in requests]
        return await asyncio.gather(*calls, return_exceptions=True)

    alone = [service.explain_rows(model, *request) for request in good]
    assert asyncio.run(together(good)) == alone
    *others, error = asyncio.run(together([*good, ([PENGUIN | {"sex": 3}], Options())]))
    assert others == alone
    assert isinstance(error, InvalidInput)
    assert error.faults[0].pointer == "/instances/0/sex"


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
    assert good == [service.explain_rows(model, [PENGUIN], Options(), p) for p in sent[:3]]
    assert spare.faults[0].pointer == missing.faults[0].pointer == "/predictions"


def test_only_a_long_search_leaves_the_event_loop(monkeypatch):
    service = Service(Settings(path=DEMO))
    service.refresh()
    model, threads = service.registry.models["penguins"], []
    monkeypatch.setattr(
        service.monitor, "explained", lambda *_: threads.append(threading.current_thread())
    )

    async def ask(rows, options):
        pooled = await service.batcher.explain(model, rows, options)
        work = partial(service.explain_rows, model, rows, options)
        assert await service.run(model, len(rows), work, options) == pooled

    asyncio.run(ask([PENGUIN], Options(reasons=True)))
    asyncio.run(ask(random_penguins(600), Options(1, reasons=True)))
    assert [thread is threading.current_thread() for thread in threads] == [1, 1, 0, 0]
