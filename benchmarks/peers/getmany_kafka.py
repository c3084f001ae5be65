"""Reads a topic with aiokafka and does nothing with it: `python getmany_kafka.py SERVERS TOPIC COUNT`."""

import asyncio
import sys

from aiokafka import AIOKafkaConsumer


async def read(servers, topic, count):
    options = {"auto_offset_reset": "earliest", "isolation_level": "read_committed"}
    async with AIOKafkaConsumer(topic, bootstrap_servers=servers, **options) as consumer:
        while count > 0:
            count -= sum(map(len, (await consumer.getmany(timeout_ms=1000)).values()))


asyncio.run(read(sys.argv[1], sys.argv[2], int(sys.argv[3])))
