"""Runs the real engine on one thread and a virtual clock, so that a seed decides every interleaving."""

import os
from concurrent.futures import Future
from contextlib import closing
from functools import lru_cache
from random import Random

from botocore.handlers import disable_signing

from tailrace.clients.aws.access import AwsAccess
from tailrace.engine.sync import Sync
from tailrace.engine.verify import verify
from tailrace.runtime import Runtime
from tailrace.settings import Options
from tailrace.sources.live import TableSource
from tailrace.sources.table import TableAddress
from tailrace.workers import ExecutorKind

_ACCESS = AwsAccess()  # shared, since a new boto3 session takes as long as a whole small sync
_STEP_SECONDS = 0.01


class VirtualRuntime(Runtime):
    """Work runs at one step and its result arrives at a later one, as if it had been delayed on the wire."""

    clock_error = 0

    def __init__(self, sim, seed=0, on_step=None):
        super().__init__()
        self.random = Random(seed)
        self.on_step = on_step
        self._sim = sim
        self._now = 0.0
        self._steps = []

    def now(self):
        return self._now

    def wall_time(self):
        return self._sim.now + self.clock_error

    def sleep(self, seconds):
        self._pass(seconds)
        self.raise_if_stopped()

    def start(self, work):
        future = Future()

        def run():
            try:
                result = work()
            except BaseException as error:
                self._steps.append(lambda error=error: future.set_exception(error))
            else:
                self._steps.append(lambda: future.set_result(result))

        self._steps.append(run)
        return future

    def wait(self, futures, seconds):
        if not futures:
            self._pass(seconds)
        elif not any(future.done() for future in futures):
            self._pass(_STEP_SECONDS)
            self._steps.pop(self.random.randrange(len(self._steps)))()

    def _pass(self, seconds):
        before, self._now = self._now, self._now + max(seconds, 1e-6)
        if whole := int(self._now) - int(before):
            self._sim.advance(whole)
        if self.on_step:
            self.on_step()


def shared_access():
    """The shared session, with clients that talk to this test's simulator and not to an earlier one."""
    return _access_to(os.environ["AWS_ENDPOINT_URL"])


@lru_cache(maxsize=1)
def _access_to(endpoint):
    # The simulator reads no signature.
    _ACCESS._session.events.register_first("choose-signer", disable_signing, unique_id="unsigned")
    access = AwsAccess()
    vars(access)["_session"] = _ACCESS._session
    return access


def source_of(runtime, name="orders", **options):
    options = {"max_rcu": 0, "workers": 2, "executor": ExecutorKind.THREADS, **options}
    return TableSource(TableAddress(name, name, shared_access()), Options(**options), runtime)


def run_sync(runtime, destination, observe=lambda progress: None, **options):
    with closing(destination):
        return Sync(source_of(runtime, **options), destination, observe).run()


def run_verify(runtime, destination, repair=False, **options):
    with closing(destination):
        return verify(source_of(runtime, **options), destination, lambda progress: None, repair)
