import gzip

import pandas as pd
import pytest

from tests.support import PENGUIN

CSV = pd.DataFrame([PENGUIN | {"island": "Łódź"}]).to_csv(index=False)


def post(server, content, charset=None):
    headers = {"Content-Type": f'text/csv; Charset="{charset}"'} if charset else {}
    return server.post("/models/penguins/explain-csv", content=content, headers=headers)


@pytest.mark.parametrize("charset", ["windows-1250", "UTF-16LE"])
def test_a_declared_charset_is_used(server, charset):
    assert "Łódź" in post(server, CSV.encode(charset), charset).text


@pytest.mark.parametrize("charset", ["klingon", "punycode", "hex", "us-ascii"])
def test_a_wrong_charset_is_rejected(server, charset):
    assert post(server, CSV.encode(), charset).status_code == 422


def test_a_compressed_body_may_unpack_to_the_limit_on_bodies(server):
    assert post(server, gzip.compress(CSV.encode())).json() == post(server, CSV.encode()).json()
    assert "unpacks to more than" in post(server, gzip.compress(b"\n" * (17 << 20), 1)).text
