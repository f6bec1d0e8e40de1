import os
import re
import shlex
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import click
import pytest
import yaml

from shoal.settings.load import Settings, load_settings
from tests.docs import settings_page
from tests.docs.pages import PAGES, ROOT, check_command, extract_code_blocks
from tests.support.broker.container import IMAGE

_INTERPRETERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
_COMMAND = re.compile(r"(?:^|\| |\$ )(?:\w+=\S+ )*(?:\.venv/bin/)?shoal (.*)", re.M)
_MODEL_NAME = re.compile(r'from_pretrained\("([^"]+)"')
_DOWNLOAD_TIMEOUT_S = 60
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_settings_page_matches_the_settings_classes():
    assert settings_page.PAGE.read_text("utf-8") == settings_page.render_page(), "run `make docs`"
    documented_names = {
        name for section in settings_page.SECTIONS.values() for name in section.model_fields
    }
    assert documented_names == set(Settings.model_fields)
    assert "|  |\n" not in settings_page.render_page(), "a setting has no description"


@parametrize_pages
def test_commands_settings_and_links_in_the_docs_exist(page, tmp_path):
    for marker, language, code in extract_code_blocks(page):
        if marker == "settings":
            (tmp_path / "shoal.yaml").write_text(code)
            load_settings(tmp_path / "shoal.yaml")
        elif language in ("sh", "console"):
            for line in _COMMAND.findall(code.replace("\\\n", " ")):
                words = shlex.split(line, comments=True)
                check_command(list(takewhile(lambda word: word[0] not in "|>&;", words)))
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_check_command_with_unknown_command_flag_or_setting_raises():
    for arguments in (["runn"], ["topics", "apply", "--altr"], ["run", "--set", "windw=9"]):
        with pytest.raises((click.UsageError, ValueError)):
            check_command(arguments)


def download_model_or_skip(name):
    """Fill the model cache, which the examples then read. A hub outage is no fault of a page."""
    code = (
        f"import huggingface_hub as hub; hub.snapshot_download({name!r}, ignore_patterns='onnx/*')"
    )
    try:
        subprocess.run([sys.executable, "-c", code], check=True, timeout=_DOWNLOAD_TIMEOUT_S)
    except subprocess.SubprocessError as error:
        pytest.skip(f"the model {name} could not be downloaded: {error}")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(block.marker == "run" for block in extract_code_blocks(page))],
    ids=lambda page: page.name,
)
def test_docs_examples_marked_run_exit_with_zero(page, kafka, tmp_path):
    for name in _MODEL_NAME.findall(page.read_text("utf-8")):
        download_model_or_skip(name)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path}
    for _, language, code in (
        block for block in extract_code_blocks(page) if block.marker == "run"
    ):
        command = [*_INTERPRETERS[language], code.replace("127.0.0.1:9092", kafka)]
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )
        assert result.returncode == 0, f"{code}\n{result.stdout[-2000:]}{result.stderr[-2000:]}"


def test_compose_services_use_valid_commands_and_the_compose_broker():
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    kafka = services.pop("kafka")
    assert kafka["image"] == IMAGE
    for service in services.values():
        check_command(service["command"], service["environment"])
        brokers = service["environment"]["SHOAL_BROKERS"]
        assert f"://{brokers}" in kafka["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert {service["command"][0] for service in services.values()} >= {"run", "demo", "ui"}


def test_dockerfile_copies_only_context_files_and_runs_as_non_root():
    lines = [line.split() for line in (ROOT / "docker/Dockerfile").read_text().splitlines() if line]
    allowed = (ROOT / "docker/Dockerfile.dockerignore").read_text().split()
    copies = [words[1:-1] for words in lines if words[0] == "COPY" and "--from" not in words[1]]
    sources = [source for copy in copies for source in copy]
    assert sources
    assert all((ROOT / source).exists() and f"!{source}" in allowed for source in sources)
    assert int([words[1] for words in lines if words[0] == "USER"][-1]) > 0
