"""Hashes of everything that Shoal publishes or stores for each engine and scenario.

After a deliberate change of output, record them again with `make golden ENGINE=name`, and check
in the diff that only the expected hashes changed.
"""

import hashlib
from pathlib import Path

import click
import numpy as np
import orjson

from shoal import Clusterer
from shoal.engines import ENGINES
from tests.compatibility.deployments import WINDOW, create_deployment, dump_topics, process_input
from tests.compatibility.scenarios import SCENARIOS

GOLDEN_DIRECTORY = Path(__file__).parent / "golden"
CASES = [*SCENARIOS, "library"]


def hash_values(values):
    digest = hashlib.sha256()
    for value in values:
        digest.update(b"null:" if value is None else b"%d:%b" % (len(value), value))
    return digest.hexdigest()[:16]


def run_scenario(engine, scenario):
    """Return each output's records, from three workers in turn: stopped, killed and stopped."""
    deployment, records = create_deployment(scenario, engine), scenario.generate_records()
    process_input(deployment, records[:413])
    process_input(deployment, records[413:800], killed=True)
    process_input(deployment, records[800:])
    outputs = {
        kind: [(key, value) for partition in partitions for _, key, value in partition]
        for kind, partitions in dump_topics(deployment).items()
    }
    state_records = outputs.pop("state")
    outputs["checkpoints"] = [record for record in state_records if record[0] != b"progress"]
    outputs["progress"] = [record for record in state_records if record[0] == b"progress"]
    outputs["input"] = [(record.key, record.value) for record in records]
    return {kind: [part for record in pairs for part in record] for kind, pairs in outputs.items()}


def run_library(engine):
    """Return the results of a `Clusterer` given dicts, and of another given arrays."""
    documents = [record.value or b"" for record in SCENARIOS["evolving"].generate_records()]
    dicts = [orjson.loads(document) for document in documents if document.startswith(b'{"id"')]
    vectors = [record.value or b"" for record in SCENARIOS["cosine"].generate_records()]
    points = np.stack([np.frombuffer(vector, "<f4") for vector in vectors if len(vector) == 128])
    outputs = {"labels": [], "rejected": [], "events": [], "saved": []}
    for rows in (dicts, points):
        clusterer = Clusterer(engine=engine, window=WINDOW)
        for start in range(0, len(rows), 170):
            result = clusterer.update(rows[start : start + 170])
            columns = (result.cluster, result.nearest, result.score, result.warming)
            outputs["labels"] += [column.tobytes() for column in columns]
            outputs["rejected"] += map(orjson.dumps, result.rejected.items())
            outputs["events"] += map(orjson.dumps, result.events)
        outputs["labels"].append(clusterer.predict(rows[-170:]).tobytes())
        outputs["saved"].append(clusterer.to_bytes())
    return outputs


def compute_hashes(engine, case):
    outputs = run_library(engine) if case == "library" else run_scenario(engine, SCENARIOS[case])
    assert all(outputs.values()), f"{engine} leaves an output of {case} empty"
    return {kind: hash_values(values) for kind, values in outputs.items()}


def read_hashes(engine):
    return orjson.loads((GOLDEN_DIRECTORY / f"{engine}.json").read_bytes())


@click.command()
@click.argument("engines", nargs=-1, required=True, type=click.Choice([*ENGINES, "all"]))
def record_hashes(engines):
    """Replace the golden output of the named engines with the current code's."""
    for engine in ENGINES if "all" in engines else engines:
        hashes = {case: compute_hashes(engine, case) for case in CASES}
        options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
        (GOLDEN_DIRECTORY / f"{engine}.json").write_bytes(orjson.dumps(hashes, option=options))


if __name__ == "__main__":
    record_hashes()
