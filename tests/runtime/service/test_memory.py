import platform

import anyio
import pyarrow as pa
import pytest
from prometheus_client import REGISTRY

from streamkit.runtime.memory import trim_often

MB = 1 << 20


def resident():
    return REGISTRY.get_sample_value("process_resident_memory_bytes")


@pytest.fixture
def own_memory_pool():
    pool = pa.default_memory_pool()
    yield
    pa.set_memory_pool(pool)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")
@pytest.mark.parametrize(
    "block", [lambda: b"x" * (MB // 16), lambda: pa.repeat(1.0, MB // 128)], ids=["bytes", "Arrow"]
)
async def test_memory_freed_between_blocks_in_use_goes_back_to_the_system(block, own_memory_pool):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(trim_often, 0.01)
        await anyio.sleep(0.05)
        blocks = [block() for _ in range(2048)]
        before = resident()
        del blocks[::2]
        with anyio.move_on_after(30):
            while resident() > before - 40 * MB:  # noqa: ASYNC110
                await anyio.sleep(0.01)
        tasks.cancel_scope.cancel()
    assert resident() <= before - 40 * MB
