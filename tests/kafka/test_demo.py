import os
import subprocess
import sys

import pytest

from deploy.kafka.broker import free_ports
from tests.folder import ROOT


@pytest.mark.xdist_group("kafka")
def test_the_demo_runs_the_example_pipeline_through_a_kill(broker):
    env = os.environ | {"KAFKA": broker.servers, "LISTEN": f"127.0.0.1:{free_ports(1)[0]}"}
    done = subprocess.run([sys.executable, ROOT / "deploy/kafka/demo.py"], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "18 summaries, 18 distinct, stand for 64,800 of the 64,800 readings" in done.stdout
