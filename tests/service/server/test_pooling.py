import asyncio

from invase_service import InvalidInput
from invase_service.core.options import Options
from invase_service.server.service import Service
from invase_service.server.settings import Settings
from tests.support import DEMO, PENGUIN, random_penguins


def test_pooled_callers_get_their_own_answers_and_their_own_errors():
    service = Service(Settings(path=DEMO))
    service.refresh()
    model, rows = service.registry.models["penguins"], random_penguins(5)
    good = [(rows[:2], Options()), (rows[2:], Options()), (rows, Options(max_features=1))]
    good += [([row], Options(0.99, reasons=True)) for row in rows]

    async def together(requests):
        calls = [service.pool.explain(model, *request) for request in requests]
        return await asyncio.gather(*calls, return_exceptions=True)

    alone = [service.explain_rows(model, *request) for request in good]
    assert asyncio.run(together(good)) == alone
    *others, error = asyncio.run(together([*good, ([PENGUIN | {"sex": 3}], Options())]))
    assert others == alone
    assert isinstance(error, InvalidInput)
    assert error.faults[0].pointer == "/instances/0/sex"
