"""ministack, an AWS emulator, as a child process on a free loopback port."""

import importlib.util
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from tailrace.clients.aws.client import aws_errors
from tailrace.errors import TailraceError

_HOST = "127.0.0.1"
_START_SECONDS = 60


def loopback_environment(endpoint: str) -> dict[str, str]:
    """This process's environment, with every AWS setting replaced so that no call can reach a real account."""
    return {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": endpoint,
        "NO_PROXY": _HOST,
        "no_proxy": _HOST,  # where both are set, this one wins
    }


@contextmanager
def loopback_only(endpoint: str) -> Iterator[None]:
    """Give this process that environment for a while. boto3 reads it even when handed credentials and an endpoint."""
    before, during = dict(os.environ), loopback_environment(endpoint)
    try:
        os.environ.clear()
        os.environ.update(during)
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextmanager
def emulated_aws(subject: str) -> Iterator[Path]:
    """AWS is then a new ministack and errors name `subject`. Yields a scratch folder, which is the current one."""
    with (
        running_ministack() as endpoint,
        loopback_only(endpoint),
        aws_errors(subject),
        tempfile.TemporaryDirectory(prefix="tailrace-demo-") as folder,
        chdir(folder),
    ):
        yield Path(folder)


@contextmanager
def running_ministack() -> Iterator[str]:
    """Yields the endpoint URL."""
    if importlib.util.find_spec("ministack") is None:
        raise TailraceError("The demo needs ministack. Install Tailrace with its `demo` extra.")
    with socket.socket() as probe:
        probe.bind((_HOST, 0))
        port = probe.getsockname()[1]
    endpoint = f"http://{_HOST}:{port}"
    # Left to its defaults, ministack listens on every interface and removes Docker containers.
    environment = loopback_environment(endpoint) | {
        "BIND_HOST": _HOST,
        "MINISTACK_HOST": _HOST,
        "GATEWAY_PORT": str(port),
        "IOT_MTLS_ENABLED": "0",
        "SFTP_ENABLED": "0",
        "DOCKER_HOST": "unix:///nonexistent",
    }
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen([sys.executable, "-m", "ministack"], env=environment, stdout=log, stderr=log)
        try:
            if not _comes_up(server, port):
                log.seek(0)
                raise TailraceError(f"ministack did not start:\n{log.read()[-2000:].decode(errors='replace')}")
            yield endpoint
        finally:
            server.kill()
            server.wait()


def _comes_up(server: subprocess.Popen[bytes], port: int) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((_HOST, port)) == 0:
                return True
        time.sleep(0.05)
    return False
