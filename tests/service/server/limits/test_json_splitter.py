import json
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st
from pydantic_core import from_json

from invase_service.server.limits.json_splitter import JsonSplitter

TEXTS = st.text('a,:[]{}"\\é\n ', max_size=6)
VALUES = st.recursive(
    st.none() | st.integers(-9, 9) | TEXTS,
    lambda inner: st.lists(inner, min_size=1) | st.dictionaries(TEXTS, inner, min_size=1),
    max_leaves=12,
)


@given(VALUES, st.integers(1, 30), st.sampled_from([None, 1]))
def test_chunks_give_the_whole(value, size, indent):
    assert JsonSplitter(json.dumps(value, indent=indent).encode(), size).parse() == value


def test_chunks_accept_nothing_that_the_whole_does_not():
    sound, accepted = b'{"a":[1,[2,"],\\""],{}],"b":{"c":3,"c":4},"d":[]}', 0
    for at in range(len(sound) + 1):
        for insert, dropped in [(b"", 1), (b",", 0), (b"]", 0), (b"}", 1), (b'"', 0), (b" ", 0)]:
            text = sound[:at] + insert + sound[at + dropped :]
            for size in (3, 9):
                value = None
                with suppress(ValueError):
                    value = JsonSplitter(text, size).parse()
                if value is not None:
                    accepted += 1
                    assert value == from_json(text), text
    assert accepted > 50
