"""RocketMQ's stock admin tool."""

import os
import subprocess

from harness.clients import MQADMIN_VERSIONS
from harness.paths import SCRIPTS


def mqadmin(
    namesrv: str, *arguments: str, version: str = MQADMIN_VERSIONS[0], timeout: float | None = 60
) -> str:
    """Returns what the tool printed. It exits with 0 when a command fails, so read the text."""
    return subprocess.check_output(
        [SCRIPTS / "rocketmq", "mqadmin", *arguments],
        env=os.environ | {"NAMESRV_ADDR": namesrv, "VERSION": version},
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
    )
