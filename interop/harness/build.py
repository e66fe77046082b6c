"""Fetches every client and compiles its driver. Warnings are errors, so this is the Java lint."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.clients import EVERY, MQADMIN_VERSIONS, GoClient, JavaClient
from harness.mqadmin import mqadmin
from harness.paths import SCRIPTS

GSON = "com.google.code.gson:gson:2.11.0"
JAVAC = (
    "javac",
    # The Spring in starter 2.1.0 cannot read newer class files.
    "--release=8",
    "-proc:none",
    # The exceptions concern the clients' own jars and the old release, not this source.
    "-Xlint:all,-path,-classfile,-options",
    "-Werror",
)


def build_java(client: JavaClient) -> None:
    finished = client.output / "classpath"
    if finished.exists():
        return
    print(f"Building the driver for {client.name}", flush=True)
    classpath = subprocess.check_output([SCRIPTS / "jars", client.artifact, GSON], text=True)
    alibaba = client.artifact.startswith("com.alibaba.rocketmq:")
    package = "com.alibaba.rocketmq" if alibaba else "org.apache.rocketmq"
    with TemporaryDirectory() as folder:
        copies = [Path(folder, source.name) for source in client.sources]
        for source, copy in zip(client.sources, copies, strict=True):
            copy.write_text(source.read_text().replace("org.apache.rocketmq", package))
        subprocess.run([*JAVAC, "-cp", classpath, "-d", client.output, *copies], check=True)
    finished.write_text(classpath)


def build_go(client: GoClient) -> None:
    command = ["go", "build", "-buildvcs=false", "-o", str(client.output)]
    subprocess.run(command, cwd=client.source, check=True)


def main() -> None:
    for client in EVERY:
        if isinstance(client, JavaClient):
            build_java(client)
        else:
            build_go(client)
    # Downloaded now, so that no scenario's deadline includes the download.
    for version in MQADMIN_VERSIONS:
        mqadmin("127.0.0.1:9876", "help", version=version, timeout=None)


if __name__ == "__main__":
    main()
