import hashlib

import pytest

from tailrace.decode.fingerprints import ItemFingerprint, fingerprint_table
from tailrace.engine import fingerprints
from tailrace.engine.fingerprints import temporary_store
from tailrace.errors import OvertakenError


def digest(text):
    return hashlib.sha256(text.encode()).digest()[:16]


def entry(key, value, version=None):
    return ItemFingerprint(digest(key), version, value and digest(value), f"PLAIN {key} {value}".encode() * 300)


def suspects_of(store):
    found = [suspect for chunk in store.suspects(0) for suspect in chunk]
    assert found == sorted(found)
    return {
        each.digest: (each.fingerprint, each.source_note_at and store.note(each.source_note_at), each.stored_note)
        for each in found
    }


def test_the_latest_version_of_each_key_is_compared_and_no_note_is_plain_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    source = [entry("same", "old", "1"), entry("same", "new", "2"), entry("gone", None, "2"), entry("gone", "x", "1")]
    differing = [entry("other", "1", "1"), entry("missing", "1", "1"), entry("twice", "1", "1")]
    stored = [entry("same", "new"), entry("gone", None), entry("other", "2"), entry("extra", "1")]
    with temporary_store() as store:
        for part in (source, [], differing):
            store.add_source(fingerprint_table(part))
        store.add_stored(fingerprint_table([*stored, entry("twice", "1"), entry("twice", "1")]))
        assert store.compare(lambda: None) == 4
        assert suspects_of(store) == {
            digest("other"): (digest("1"), differing[0].note, stored[2].note),
            digest("missing"): (digest("1"), differing[1].note, None),
            digest("twice"): (digest("1"), differing[2].note, differing[2].note),
            digest("extra"): (None, None, stored[3].note),
        }
        (notes,) = tmp_path.glob("*/notes")
        assert notes.stat().st_size > 30_000
        assert b"PLAIN" not in notes.read_bytes()
    assert not list(tmp_path.iterdir())


def test_a_long_comparison_ends_when_the_caller_raises(monkeypatch):
    def meanwhile():
        raise OvertakenError

    monkeypatch.setattr(fingerprints, "_SUSPECTS", "SELECT count(*) FROM range(1e15::BIGINT) WHERE hash(range) = 1")
    with temporary_store() as store, pytest.raises(OvertakenError):
        store.compare(meanwhile)
