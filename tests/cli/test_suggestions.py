import csv
import re
import subprocess
import sys

from shoal.settings.load import load_settings
from tests.support.worker_process import run_cli

CODE_FIELD, TEXT_FIELD, TIME_FIELD = "buyer's zip code", "plan ($HOME; *)", "event time"


def split_in_shell(text):
    """Return the arguments that a program receives when `text` is pasted after its name."""
    command = f'"$0" -c "import sys; print(*sys.argv[1:], sep=chr(10))" {text}'
    return subprocess.check_output(["sh", "-c", command, sys.executable], text=True).splitlines()


def test_suggested_settings_with_special_field_names_survive_a_shell(
    kafka, create_input_topic, deployment_name, tmp_path
):
    path, topic = tmp_path / "orders.csv", create_input_topic()
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["amount", CODE_FIELD, TEXT_FIELD, TIME_FIELD])
        for row in range(300):
            time = f"2026-01-01T00:{row // 60:02}:{row % 60:02}Z"
            zip_code = (10115, 80331, 20095)[row % 3]
            writer.writerow([row * 37 % 101 / 7, zip_code, ("basic", "pro")[row % 2], time])
    flags = ("--brokers", kafka, "--input", topic)
    assert run_cli("feed", path, *flags).exit_code == 0
    output = run_cli("check", *flags, "--name", deployment_name).output
    suggestions = [split_in_shell(text) for text in re.findall(r"--set .*", output)]
    settings = [load_settings(assignments=[arguments[1]]) for arguments in suggestions]
    assert {name for item in settings for name in item.categorical} == {CODE_FIELD, TEXT_FIELD}
    assert TIME_FIELD in {item.time_field for item in settings}
