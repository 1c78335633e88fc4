"""Text that is compared with a recording of it. UPDATE_GOLDEN=1 rewrites the recording."""

import os


def assert_as_recorded(folder, texts):
    """`texts` has the content of each file of the folder, by its name."""
    if os.environ.get("UPDATE_GOLDEN"):
        folder.mkdir(parents=True, exist_ok=True)
        for path in folder.iterdir():
            path.unlink()
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
    recorded = {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir()}
    assert sorted(texts) == sorted(recorded)
    for name, text in texts.items():
        assert text == recorded[name], f"{folder / name} differs. If that is meant, run with UPDATE_GOLDEN=1."
