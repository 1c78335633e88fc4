import pytest

from tailrace.sources.export.places import place_at


@pytest.fixture(params=["folder", "s3"])
def folder(request, tmp_path):
    if request.param == "folder":
        return place_at(str(tmp_path / "new" / "journal"))
    request.getfixturevalue("ministack").client("s3").create_bucket(Bucket="written-places")
    return place_at(f"s3://written-places/{tmp_path.name}")


def test_only_one_of_two_swaps_wins(folder):
    state = folder / "state"
    assert state.read() is None
    first = state.swap(None, b"1")
    assert state.swap(None, b"rival") is None
    assert state.read() == first
    second = state.swap(first, b"2")
    assert state.swap(first, b"2") == second  # as after a lost reply
    assert state.swap(first, b"rival") is None
    assert state.read().data == b"2"
    assert folder.listing().files == ["state"]
    state.remove()
    assert state.swap(second, b"3") is None


def test_files_are_replaced_and_removed(folder):
    file = folder / "part" / "file"
    file.put(b"old")
    file.put(b"new")
    assert file.read().data == b"new"
    for place in (file, file, file.parent):
        place.remove()
    assert folder.listing().folders == []
