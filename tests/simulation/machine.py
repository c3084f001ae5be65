"""Simulated processes in virtual time, on one thread, so that a seed decides every delay and every fault.

Each process runs the product's own runner. Wherever that reaches a broker, a disk or a database, the stand-in there
asks `current().draw(...)` whether that operation fails.
"""

import asyncio
import importlib
import random
import selectors
import sys
import time
from collections import Counter
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from types import SimpleNamespace

import anyio
from anyio._backends._asyncio import AsyncIOBackend

from streamkit.runtime.runner import Runner

EPOCH = 1_700_000_000
"""The virtual clock begins at this second."""
_LAZY_MODULES = ["connectors.files.follow", "connectors.kafka.source", "connectors.postgres.store"]

_process = ContextVar("process", default=None)
current = _process.get
"""The simulated process that is calling, or `None` for the test itself."""


class Killed(BaseException):
    """Raised by every operation of a process that is dead, so that its clean-up has no effect."""


class Machine(selectors.SelectSelector):
    """The clock, the source of chance, and the count of the faults that have fired.

    It is also the event loop's selector. Where that would wait, the clock jumps.
    """

    def __init__(self, seed):
        super().__init__()
        self.chance, self.seconds, self.fired = random.Random(seed), 0.0, Counter()

    def select(self, timeout=None):
        self.sleep(max(timeout, 1e-6))
        return []

    def sleep(self, seconds):
        self.seconds += seconds

    def run(self, main, patch):
        """Runs `main` with the product's clocks and threads replaced, by the `MonkeyPatch` that is given."""
        for name in _LAZY_MODULES:
            importlib.import_module(f"streamkit.{name}")
        virtual = {"monotonic": lambda: self.seconds, "time_ns": lambda: int((EPOCH + self.seconds) * 1e9)}
        clock = SimpleNamespace(**vars(time) | virtual | {"sleep": self.sleep})
        for name, module in list(sys.modules.items()):
            for real, replacement in ((time, clock), (random, self.chance)) if name.startswith("streamkit.") else ():
                if vars(module).get(real.__name__) is real:
                    patch.setattr(module, real.__name__, replacement)
        patch.setattr(AsyncIOBackend, "run_sync_in_worker_thread", _without_a_thread)
        loop = asyncio.SelectorEventLoop(self)
        loop.time = clock.monotonic
        anyio.run(main, backend_options={"loop_factory": lambda: loop})


class Process:
    """One run of a pipeline. The chance that an operation of weight 1 fails is one of `rates`, drawn after each fault.

    So some processes get far, and others die while they recover.
    """

    def __init__(self, machine, pipeline, *, drain, rates):
        self.machine, self.drain = machine, drain
        self._rates, self._rate = rates, machine.chance.choice(rates)
        self.runner = Runner(pipeline, drain=drain)
        self.dead = self.stopped = self.disk_was_full = False
        self._frozen_until = 0.0
        self._scope = anyio.CancelScope()

    async def run(self):
        """Gives the exceptions with which the run failed, or `None` if it was killed."""
        token, failures = _process.set(self), []
        try:
            with self._scope:
                await self.runner.run()
        except* (Exception, Killed) as group:
            failures = list(_leaves(group))
        finally:
            _process.reset(token)
        killed, self.dead = self.dead, True
        return None if killed else failures

    def draw(self, kinds, weight=1.0):
        """One of the `kinds` of fault if this operation is to fail, or else `None`. The caller brings it about."""
        if self.dead:
            raise Killed
        chance = self.machine.chance
        if chance.random() >= self._rate * weight:
            return None
        self._rate = chance.choice(self._rates)
        self.machine.fired[kind := chance.choice(kinds)] += 1
        return kind

    def kill(self):
        self.dead = True
        self._scope.cancel()
        raise Killed

    def stop(self):
        self.stopped = True
        self.runner.stop()

    def freeze(self):
        """Holds up all its operations, often for longer than a consumer group waits."""
        self._frozen_until = self.machine.seconds + self.machine.chance.uniform(0.5, 6)

    async def delay(self):
        """Waits for a random time before an operation, so that tasks and replicas interleave in many ways."""
        chance = self.machine.chance
        await asyncio.sleep(chance.expovariate(200) if chance.random() < 0.998 else chance.uniform(0, 2))
        while (left := self._frozen_until - self.machine.seconds) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left)
        if self.dead:
            raise Killed


async def _without_a_thread(function, arguments, abandon_on_cancel=False, limiter=None):
    """Calls a function on the loop's own thread. Work that may be abandoned goes on after its caller is cancelled."""
    process = current()

    async def work():
        await process.delay()
        return function(*arguments)

    async with limiter or nullcontext():
        match process.draw(["kill", "stop", "freeze"], 0.015):
            case "kill":
                process.kill()
            case "stop":
                process.stop()
            case "freeze":
                process.freeze()
        return await (asyncio.shield(in_background(work())) if abandon_on_cancel else work())


_background = set()


def in_background(work):
    """A task whose outcome nobody needs to take."""

    def forget(task):
        _background.remove(task)
        with suppress(asyncio.CancelledError):
            task.exception()

    _background.add(task := asyncio.create_task(work))
    task.add_done_callback(forget)
    return task


def _leaves(error):
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error
