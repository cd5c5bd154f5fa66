import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import cli
from tests.tui.support import Script, save
from tracer.errors import TracerError
from tracer.store import Store, search


@pytest.fixture
def store(shop):
    store = Store(shop)
    yield store
    store.close()


def places(store, query):
    return [(hit.run, hit.step) for hit in search.search(store, query)]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("ord-48231", [("bad", 5), ("good", 5), ("good", 8)]),
        ("lamp refunde", [("good", 10)]),
        ('"lamp refunded"', []),
        ('"refunded your lamp"', [("good", 10)]),
        ("req_20x", [("bad", 20)]),
        ("tries enough", [("bad", 19)]),
    ],
)
def test_what_is_found(store, query, expected):
    assert places(store, query) == expected


def test_other_scripts_and_escaped_lines(shop, store):
    save(shop, Script("far", '東京都に行く Café {"a": "one\\ntwo"} \ud83d').run())
    assert all(places(store, query) == [("far", 1)] for query in ("京都", "cafe", "CAFÉ", "two"))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text(st.sampled_from(list('"*():^-{}+ \\\x00\ud83dlé'))) | st.sampled_from(["OR", "NOT x"]))
def test_no_query_is_syntax(store, query):
    assert all(hit.run in ("good", "bad") for hit in search.search(store, f"{query} l{query}"))


def test_a_query_that_the_index_cannot_hold_is_not_answered_with_nothing(store):
    with pytest.raises(TracerError, match="letters and digits"):
        search.search(store, "😀 ->")
    assert len(search.search(store, "lamp", 10**30)) == 5


def test_the_index_is_built_only_by_a_search_and_in_pieces(shop, store, monkeypatch):
    assert store.connection.execute("SELECT count(*) FROM search_progress").fetchone() == (0,)
    monkeypatch.setattr(search, "_BATCH", 4)
    progress = []
    assert len(search.search(store, "lamp", on_progress=progress.append)) == 5
    assert progress == [part / 8 for part in range(1, 9)]
    save(shop, Script("new", "Another lamp.").run())
    assert places(store, "lamp")[0] == ("new", 1)


def test_deleting_a_run_takes_its_words_off_the_disk(shop, store):
    save(shop, Script("private", "zqxjkvbwords").run())
    assert places(store, "zqxjkvbwords") == [("private", 1)]
    store.delete(["id-private"])
    assert not any(b"jkvbwords" in file.read_bytes() for file in shop.parent.glob("tracer.db*"))
    assert (places(store, "zqxjkvbwords"), len(places(store, "lamp"))) == ([], 5)


def test_the_command(shop):
    done = cli("search", "such", "order", "--limit", "3", "--json")
    assert [(hit["run_id"], hit["step"]) for hit in json.loads(done.stdout)] == [("id-bad", n) for n in (9, 12, 15)]
    assert "first 3 matches" in done.stderr
    assert "I have refunded your lamp." in cli("search", "refunded").stdout
