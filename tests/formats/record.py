"""Has 0.1.0 write shop_1/ and names_1.toml. See README.md."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from tailrace.demo.postgres import find_binaries, running_postgres
from tests.formats import shop
from tests.formats.shop import RECORDED
from tests.formats.source import START
from tests.rules.masks import SECRET
from tests.sim import Simulator
from tests.sim.faults import Faults

_FORWARD = """
import json, os, sys
from tailrace.streaming.forwarder.delivery import Forwarder
from tailrace.streaming.forwarder.items import Masker

def put_records(StreamName, Records):
    sys.stdout.buffer.writelines(each["Data"] + b"\\n" for each in Records)
    return {"FailedRecordCount": 0, "Records": [{} for _ in Records]}

masks = Masks(["ssn"], ["email"], os.environ["TAILRACE_HASH_SECRET"].encode())
Forwarder("changes", "bucket", masks, put_records, None).forward(json.load(sys.stdin), lambda: 60)
"""
_ASK_FOR_RESYNC = """
import pathlib, sys
from tailrace.server.debts import Debts

Debts(pathlib.Path(sys.argv[1])).add("shop", ["users"], is_forced=True)
"""
_CHECK_KEYS = """
import re, sys
from tailrace.config.keys import LEVELS

used = set(re.findall(r"(\\w+)(?: =|\\.)", open(sys.argv[1]).read()))
assert not (unused := {key for level in LEVELS for key in level.forms} - used), unused
"""


class Release:
    def __init__(self, checkout, folder):
        self.checkout = checkout
        self.folder = folder
        self.environment = {
            "PYTHONPATH": str(checkout / "src"),
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "TAILRACE_HASH_SECRET": SECRET,
        }

    def python(self, *arguments, **options):
        options |= {"env": self.environment, "cwd": self.folder, "stdout": subprocess.PIPE}
        return subprocess.run([sys.executable, *arguments], check=True, **options).stdout


def fill(release, destination):
    """`users` is synced twice and has an erasure. The snapshot of `events` is stopped after a few pages."""
    command = ["-m", "tailrace"]
    narrowed = ["-c", RECORDED / "tailrace.toml", "--connection", "shop", "--table"]
    with Simulator(seed=0, start=START) as sim:
        release.environment |= {"AWS_ENDPOINT_URL": sim.url, "SHOP_DESTINATION": destination}
        shop.open_shop(sim)
        release.python(*command, "sync", *narrowed, "users")
        shop.trade(sim)
        release.python(*command, "sync", *narrowed, "users")
        release.python(*command, "erase", *narrowed, "users", "--item", "erased,PROFILE", "--yes")

        def stop_at_the_third_page(operation, _):
            if operation == "Scan" and sim.calls["Scan"] == 3:
                process.terminate()
                time.sleep(2)

        sim.calls.clear()
        sim.faults, sim.before_request = Faults(scan_page_items=5), stop_at_the_third_page
        process = subprocess.Popen([sys.executable, *command, "sync", *narrowed, "events"], env=release.environment)
        assert process.wait() == 3


def record_destinations(release):
    file = release.folder / "shop.duckdb"
    fill(release, str(file))
    (RECORDED / "shop.duckdb.gz").write_bytes(gzip.compress(file.read_bytes(), mtime=0))
    with running_postgres() as server:
        fill(release, url := server.url(server.create_database()))
        dump = subprocess.check_output([find_binaries() / "pg_dump", "--inserts", "--no-owner", url], text=True)
    statements = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\", "SET "))]
    (RECORDED / "postgres.sql").write_text("\n".join(statements) + "\n")


def record_forwarded(release):
    with Simulator(seed=0, start=START) as sim:
        shop.forward(table := sim.create_table("orders", partitions=1))
        records = [each.wire for shard in table.stream.shards.values() for each in shard.records]
        event = json.dumps([each | {"eventSourceARN": table.stream_arn} for each in records])
    (RECORDED / "forwarded.jsonl").write_bytes(release.python("-c", _FORWARD, input=event.encode()))


def record_names(release):
    """All of the API, which describes itself, and the commands' flags. Of Python, what the manual has a word for."""
    found = json.loads(release.python("-P", Path(__file__).with_name("surface.py")))
    manual = "".join(page.read_text() for page in [release.checkout / "README.md", *release.checkout.glob("docs/*.md")])
    words = set(re.findall(r"\w+", manual)) | {flag.replace("-", "_") for flag in re.findall(r"--([\w-]+)", manual)}
    for subject, names in found["python"].items():
        found["python"][subject] = [name for name in names if words.issuperset(name.split("."))]
    lines = ["# The names that 0.1.0 showed its users. One may go only with an upgrade step in CHANGELOG.md."]
    for kind, subjects in found.items():
        lines += ["", f"[{kind}]"]
        for subject, names in subjects.items():
            text = "\n".join(textwrap.wrap(" ".join(names), 110, break_on_hyphens=False))
            lines.append(f'"{subject}" = ' + (f'"""\n{text}"""' if len(subject + text) > 110 else f'"{text}"'))
    RECORDED.with_name("names_1.toml").write_text("\n".join(lines) + "\n")


def main():
    with tempfile.TemporaryDirectory() as folder:
        release = Release(Path(sys.argv[1]).resolve(), Path(folder))
        release.python("-c", _CHECK_KEYS, RECORDED / "tailrace.toml")
        record_destinations(release)
        record_forwarded(release)
        release.python("-c", _ASK_FOR_RESYNC, "resyncs.json")
        shutil.copy(release.folder / "resyncs.json", RECORDED)
        record_names(release)


if __name__ == "__main__":
    main()
