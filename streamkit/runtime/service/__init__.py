"""Runs a live source as a service: read, step and commit, until it is stopped or drained."""

import signal

import anyio

from streamkit.config.pipeline import Pipeline


async def serve(pipeline: Pipeline, *, drain: bool, skip_gap: bool) -> None:
    """Runs on the main thread, and handles SIGTERM and Ctrl-C. Failures may come in exception groups."""
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        # Importing takes a while, and a signal that comes meanwhile must stop the run cleanly too.
        from streamkit.runtime.service.wiring import run_service

        await run_service(pipeline, signals, drain=drain, skip_gap=skip_gap)
