"""The readers of GeoJSON and Zeek logs."""

import gzip
import json

import pytest

FEATURES = [
    {
        "type": "Feature",
        "id": "a",
        "properties": {"depth": 2.5},
        "geometry": {"type": "Point", "coordinates": [-70.5, -33.25]},
    },
    {
        "type": "Feature",
        "properties": None,
        "geometry": {"type": "Point", "coordinates": [1, 2, 3]},
    },
    {"type": "Feature", "geometry": {"type": "LineString", "coordinates": [[1, 2], [3, 4]]}},
    {"type": "Feature", "properties": {}, "geometry": None},
]
COLLECTION = {"type": "FeatureCollection", "features": FEATURES}
FEATURE_LINES = list(map(json.dumps, FEATURES))
GEOJSON_VARIANTS = {
    "one_line": json.dumps(COLLECTION),
    "indented.json": json.dumps(COLLECTION, indent=2),
    "sorted_keys.json": json.dumps(COLLECTION | {"features": FEATURES * 30}, sort_keys=True),
    "line_per_feature": json.dumps(COLLECTION).replace("}, {", "},\r\n{"),
    "name_first.geojson": '{"name": "sites",\n' + json.dumps(COLLECTION)[1:],
    "lines.geojsonl": "\n".join(FEATURE_LINES),
    "sequence.geojsons": "".join(f"\x1e{line}\n" for line in FEATURE_LINES),
    "compressed.geojson.gz": gzip.compress(json.dumps(COLLECTION).encode()),
}
ZEEK_LOG = """#separator \\x09
#empty_field\t(empty)
#unset_field\t-
#path\tdns
#fields\tts\tid.resp_p\trtt\tquery\tAA\tTTLs
#types\ttime\tport\tinterval\tstring\tbool\tvector[interval]
1711375200.250000\t53\t0.031\t"a\\x09b\tT\t60.0
1711375201.000000\t5353\t-\t(empty)\tF\t(empty)
1711375202.000000\t53
#close\t2024-03-25-15-00-00
"""
ZEEK_NAMES = ("ts", "id.resp_p", "rtt", "query", "AA", "TTLs")
ZEEK_RECORDS = [
    dict(zip(ZEEK_NAMES, [1711375200.25, 53, 0.031, '"a\tb', True, "[60.0]"], strict=True)),
    dict(zip(ZEEK_NAMES, [1711375201, 5353, None, "", False, ""], strict=True)),
    "the line has 2 cells, but #fields has 6 names",
]


@pytest.mark.parametrize("name", GEOJSON_VARIANTS)
def test_geojson_feature_becomes_record_with_named_coordinates(read_content, name):
    assert read_content(GEOJSON_VARIANTS[name], name)[:4] == [
        {"id": "a", "depth": 2.5, "longitude": -70.5, "latitude": -33.25},
        {"longitude": 1, "latitude": 2, "altitude": 3},
        "the geometry is LineString, not Point",
        "the feature has no position",
    ]


def test_json_lines_of_features_are_unchanged_unless_format_is_geojson(read_content):
    content = "\n".join([*FEATURE_LINES[:2], "{"])
    assert read_content(FEATURE_LINES[0], "features.jsonl") == FEATURES[:1]
    _, record, reason = read_content(content, "features.jsonl", format="geojson")
    assert record["latitude"] == 2 and reason == "the line is not valid JSON"


@pytest.mark.parametrize(
    "content",
    [
        ZEEK_LOG,
        "\ufeff" + ZEEK_LOG.replace("\n", "\r\n"),
        ZEEK_LOG.replace("\t", "|").replace("#separator \\x09", "#separator |"),
        ZEEK_LOG.replace("\t-", "\tunset"),
        ZEEK_LOG[ZEEK_LOG.index("#fields") :],
    ],
    ids=["clean", "windows", "separator", "unset_field", "no_preamble"],
)
def test_zeek_log_uses_declared_names_and_types(read_content, content):
    assert read_content(content, "dns.log") == ZEEK_RECORDS


def test_concatenated_zeek_logs_use_their_own_headers(read_content):
    second_log = "#separator \\x09\n#fields\tsize\n#types\tcount\n18446744073709551\n"
    content = gzip.compress(ZEEK_LOG.encode()) + gzip.compress(second_log.encode())
    assert read_content(content, "all.log.gz") == [*ZEEK_RECORDS, {"size": 18446744073709551}]
