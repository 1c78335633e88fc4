"""The service's end of a worker."""

import asyncio
import logging
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress

import msgspec

from tailrace.deadline import Deadline
from tailrace.server.messages import Logged, Message, Order
from tailrace.server.settings import TOKEN_VARIABLE, WEBHOOK_VARIABLE
from tailrace.server.worker import GRACE_SECONDS

_COMMAND = (sys.executable, "-P", "-m", "tailrace", "serve-worker")
_LONGEST_LINE = 2**26  # the columns of a hundred wide entities
_decode = msgspec.json.Decoder(Message).decode


async def run_worker(order: Order, hear: Callable[[Message], None], stop: asyncio.Event) -> int:
    """Returns its exit status. One that is frozen is killed, and raises SilenceError."""
    process = await asyncio.create_subprocess_exec(
        *_COMMAND,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env={name: value for name, value in os.environ.items() if name not in (TOKEN_VARIABLE, WEBHOOK_VARIABLE)},
        limit=_LONGEST_LINE,
        start_new_session=True,  # Ctrl-C is for the service, which then stops its workers in good order
    )
    assert process.stdin
    assert process.stdout
    stopping = asyncio.create_task(_end_when(stop, process))
    try:
        process.stdin.write(pickle.dumps(order))  # not as arguments, since a destination may hold a password
        deadline = Deadline("Its process")
        while line := await _next_line(process.stdout, deadline):
            if line != b"\n":
                hear(_message_in(line))
        return await process.wait()
    finally:
        stopping.cancel()
        process.stdin.close()
        await _kill(process)


async def _next_line(output: asyncio.StreamReader, deadline: Deadline) -> bytes:
    deadline.renew()
    while True:
        seconds = deadline.remaining()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await output.readline()


async def _end_when(stop: asyncio.Event, process: asyncio.subprocess.Process) -> None:
    assert process.stdin
    await stop.wait()
    process.stdin.close()
    await asyncio.sleep(GRACE_SECONDS)
    await _kill(process)


async def _kill(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def _message_in(line: bytes) -> Message:
    try:
        message: Message = _decode(line)
    except ValueError:  # the interpreter or a library had something to say
        return Logged(None, logging.ERROR, line.decode(errors="replace"))
    return message
