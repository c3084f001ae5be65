"""Feeds made-up readings to configs/kafka.yaml, kills the service halfway, and shows its summaries arriving.

Each run has topics of its own. KAFKA names another broker than the one of `make kafka`.
"""

import asyncio
import json
import logging
import os
import sys
import time
import uuid
from asyncio.subprocess import Process
from contextlib import suppress
from pathlib import Path

import numpy as np
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

PIPELINE = Path(__file__).resolve().parents[2] / "configs" / "kafka.yaml"
SERVERS = os.environ.get("KAFKA", "127.0.0.1:9092")
NAME = f"demo-{uuid.uuid4().hex[:6]}"
BOILERS = ["boiler-1", "boiler-2", "boiler-3"]
HOURS = 6
BARS = "▁▂▃▄▅▆▇█"


async def create_topics() -> None:
    admin = AIOKafkaAdminClient(bootstrap_servers=SERVERS)
    await admin.start()
    await admin.create_topics([NewTopic(f"{NAME}.readings", 3, 1), NewTopic(f"{NAME}.summaries", 1, 1)])
    await admin.close()


async def start_service() -> Process:
    streamkit = Path(sys.executable).with_name("streamkit")
    return await asyncio.create_subprocess_exec(streamkit, "run", PIPELINE, env=os.environ | {"NAME": NAME})


async def feed(producer: AIOKafkaProducer, start: int, rng: np.random.Generator) -> None:
    """An hour of readings, one a second from each boiler."""
    seconds = np.arange(start, start + 3600)
    for boiler in BOILERS:
        temperatures = 70 + 8 * np.sin(seconds / rng.uniform(300, 900)) + rng.normal(0, 0.2, len(seconds))
        temperatures[rng.integers(len(seconds))] += 15
        for second, temperature in zip(seconds.tolist(), temperatures.round(2).tolist(), strict=True):
            reading = json.dumps({"ts": second, "temperature": temperature})
            await producer.send(f"{NAME}.readings", reading.encode(), boiler.encode())
    await producer.flush()


def show(line: dict) -> None:
    buckets, certificate = line["result"]["buckets"], line["certificate"]
    values = np.repeat([b["value"] for b in buckets], [b["last"] - b["first"] + 1 for b in buckets])
    levels = np.interp([part.max() for part in np.array_split(values, 30)], [60, 90], [0, len(BARS) - 1])
    print(
        f"{line['key']}  {line['window']['start'][11:16]}  {''.join(BARS[round(level)] for level in levels)}  "
        f"{line['count']:,} readings in {len(buckets)} buckets, error {certificate['error']:.2f}, "
        f"at most {certificate['ratio']:.2f} × the best",
        flush=True,
    )


async def next_summary(consumer: AIOKafkaConsumer, service: Process) -> dict:
    while not (found := await consumer.getmany(timeout_ms=500, max_records=1)):
        if service.returncode is not None:
            sys.exit("The service has ended; its message is above.")
    ((message,),) = found.values()
    return json.loads(message.value)


async def main() -> None:
    await create_topics()
    first, rng, seen = (int(time.time()) // 3600 - HOURS - 1) * 3600, np.random.default_rng(1), []
    reading = {"isolation_level": "read_committed", "auto_offset_reset": "earliest"}
    service = await start_service()
    try:
        async with (
            AIOKafkaProducer(bootstrap_servers=SERVERS, linger_ms=20) as producer,
            AIOKafkaConsumer(f"{NAME}.summaries", bootstrap_servers=SERVERS, **reading) as consumer,
        ):
            await feed(producer, first, rng)
            for hour in range(1, HOURS + 1):
                await feed(producer, first + 3600 * hour, rng)  # which closes the hour before
                if hour == HOURS // 2 + 1:
                    print("kill -9, with an hour half summarized. A new process takes over in 10 s.", flush=True)
                    service.kill()
                    await service.wait()
                    service = await start_service()
                for _ in BOILERS:
                    seen.append(await next_summary(consumer, service))
                    show(seen[-1])
    finally:
        with suppress(ProcessLookupError):
            service.terminate()
        await service.wait()
    distinct, counted = len({line["id"] for line in seen}), sum(line["count"] for line in seen)
    sent = HOURS * len(BOILERS) * 3600
    print(f"{len(seen)} summaries, {distinct} distinct, stand for {counted:,} of the {sent:,} readings of those hours.")


if __name__ == "__main__":
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # it logs each retry while the new topics come up
    with suppress(KeyboardInterrupt):
        asyncio.run(main())
