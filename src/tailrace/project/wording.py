"""The engine's advice names flags, which cannot go with a configuration file. Here it gets the file's keys instead."""

import re

_PHRASES = {
    "`tailrace resync --mode packed`": '`tailrace resync` with mode = "packed"',
    "--enable-stream": "enable_stream = true",
    "--key PK,SK": 'key = ["PK", "SK"]',
    "--key PK": 'key = ["PK"]',
    "--staging s3://BUCKET/PREFIX": 'staging = "s3://BUCKET/PREFIX"',
}
_KEYS = ("dest_table", "export_to", "from_export", "key", "lock_timeout", "on_gap", "schema", "staging")
_REWORDINGS = _PHRASES | {f"--{key.replace('_', '-')}": key for key in _KEYS}
_COMMAND = r"`tailrace \w+ SOURCE DEST [^`]*`"  # it does without the file, so it keeps its flags
_FLAG = re.compile(rf"{_COMMAND}|(?<!\S)({'|'.join(map(re.escape, _REWORDINGS))})(?![\w-])")


def with_keys(message: str) -> str:
    return _FLAG.sub(lambda flag: _REWORDINGS.get(flag[0], flag[0]), message)
