"""Kafka's jars, downloaded once by Maven."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

KAFKA_VERSION = "4.4.0"
CACHE_DIRECTORY = Path(__file__).parents[3] / ".cache"
_JAR_DIRECTORY = CACHE_DIRECTORY / f"kafka-{KAFKA_VERSION}"


def is_available() -> bool:
    return bool(shutil.which("java") and (_JAR_DIRECTORY.is_dir() or shutil.which("mvn")))


def build_java_command(main_class: str, *arguments: str) -> list[str]:
    """Return the command that runs a Kafka class, with JVM options that minimize startup time."""
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    with (CACHE_DIRECTORY / "download.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test processes start at the same time
        if not _JAR_DIRECTORY.is_dir():
            _download_jars()
    options = ["-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    options.append("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
    return ["java", *options, "-cp", f"{_JAR_DIRECTORY}/*", main_class, *arguments]


def _download_jars() -> None:
    # Renamed when complete, so that an interrupted download is not mistaken for the jars.
    download_directory = CACHE_DIRECTORY / f"partial-{os.getpid()}"
    command = ["mvn", "-q", "-B", "-f", str(Path(__file__).with_name("pom.xml"))]
    command += ["dependency:copy-dependencies", "-DincludeScope=runtime"]
    command += [f"-Dkafka.version={KAFKA_VERSION}", f"-DoutputDirectory={download_directory}"]
    subprocess.run(command, check=True)
    download_directory.rename(_JAR_DIRECTORY)
