"""The clients under test, and the selections that scenarios run on."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.paths import CACHE, INTEROP

JVM_OPTIONS = (
    # Drivers live for seconds, so start-up time is all that counts.
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Xshare:auto",
    "-Xmx256m",
    # Standard output belongs to the harness.
    "-XX:+DisplayVMOutputToStderr",
    # An ordered 4.x consumer starts on a queue only at the next renewal, by default in 20 s.
    "-Drocketmq.client.rebalance.lockInterval=1000",
    # Old Netty and old Spring reach into these.
    *(f"--add-opens=java.base/{p}=ALL-UNNAMED" for p in ("java.lang", "java.nio", "sun.nio.ch")),
)
# Each has a source folder, which the plain drivers of that version and later ones include.
API_LEVELS = ((4, 4), (4, 9), (5, 5))


@dataclass(frozen=True)
class JavaClient:
    name: str
    artifact: str
    source_folders: tuple[str, ...]
    arguments: tuple[str, ...] = ()

    @property
    def sources(self) -> list[Path]:
        folders = (INTEROP / "drivers/java" / folder for folder in ("common", *self.source_folders))
        return sorted(source for folder in folders for source in folder.glob("*.java"))

    @cached_property
    def output(self) -> Path:
        """Named after its inputs, so it is never stale and checkouts can share the cache."""
        inputs = self.artifact.encode() + b"".join(source.read_bytes() for source in self.sources)
        return CACHE / "drivers" / f"{self.name}-{hashlib.sha256(inputs).hexdigest()[:12]}"

    def command(self, home: Path) -> list[str]:
        classpath = f"{self.output}:{(self.output / 'classpath').read_text()}"
        options = [*JVM_OPTIONS, f"-Duser.home={home}", "-cp", classpath]
        return ["java", *options, "interop.Main", *self.arguments]


@dataclass(frozen=True)
class GoClient:
    name: str
    source = INTEROP / "drivers/go"
    output = CACHE / "drivers/go"

    def command(self, home: Path) -> list[str]:
        return [str(self.output)]


Client = JavaClient | GoClient


def _plain(version: str, group: str = "org.apache.rocketmq") -> JavaClient:
    release = tuple(int(part) for part in version.split("."))
    levels = [f"{major}{minor}" for major, minor in API_LEVELS if release >= (major, minor)]
    folders = ("plain", *(f"since{level}" for level in levels))
    api = f"Api{levels[-1]}" if levels else "Api"
    return JavaClient(f"java-{version}", f"{group}:rocketmq-client:{version}", folders, (api,))


def _starter(version: str) -> JavaClient:
    artifact = f"org.apache.rocketmq:rocketmq-spring-boot-starter:{version}"
    return JavaClient(f"starter-{version}", artifact, ("spring", "starter"))


JAVA_3_2 = _plain("3.2.6", "com.alibaba.rocketmq")
JAVA_3_5 = _plain("3.5.8", "com.alibaba.rocketmq")
JAVA_4_3 = _plain("4.3.0")
JAVA_4_4 = _plain("4.4.0")
JAVA_4_7 = _plain("4.7.0")
JAVA_4_9 = _plain("4.9.8")
JAVA_5 = _plain("5.5.1")
GO = GoClient("go")
STARTER_2_1 = _starter("2.1.0")
STARTER_2_3 = _starter("2.3.6")
STREAM = JavaClient(
    "stream-2023.0.3.3",
    "com.alibaba.cloud:spring-cloud-starter-stream-rocketmq:2023.0.3.3",
    ("spring", "stream"),
)

# These send in every mode. The Spring drivers only send synchronously, and return no receipts.
DIRECT: list[Client] = [JAVA_3_2, JAVA_3_5, JAVA_4_3, JAVA_4_4, JAVA_4_7, JAVA_4_9, JAVA_5, GO]
EVERY: list[Client] = [*DIRECT, STARTER_2_1, STARTER_2_3, STREAM]
# One of each lineage; 4.4.0 also stands for the clients that use the broker's second port.
REPRESENTATIVE: list[Client] = [JAVA_3_2, JAVA_4_4, JAVA_5, GO]
# The oldest and newest with transactions, SQL92 and traces, and Go.
SINCE_4_4: list[Client] = [JAVA_4_4, JAVA_5, GO]
# Likewise for lite pull, request-reply and namespaces.
SINCE_4_9: list[Client] = [JAVA_4_9, JAVA_5, GO]

MQADMIN_VERSIONS = ("5.5.1", "4.7.0")
