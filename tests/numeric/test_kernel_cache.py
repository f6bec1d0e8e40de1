"""The kernel cache, on a small package that each test writes, edits and imports again."""

import importlib
import logging
import os
import sys

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from shoal.numeric import kernel_cache

IMPORT_KERNEL = "from shoal.numeric.arrays import kernel\n"
SOURCES = {
    "constants": "import numpy as np\nSCALE = 10\nTABLE = np.array([100])\nOFFSET = 1000\n",
    "leaf": (
        "import numba\nfrom sample.constants import SCALE, TABLE\n"
        "@numba.njit\ndef get_leaf(): return SCALE + TABLE[0] + 1\n"
    ),
    "middle": (
        f"{IMPORT_KERNEL}from sample.leaf import get_leaf\n"
        "@kernel\ndef get_middle(): return get_leaf()\n"
    ),
    "pair": "from collections import namedtuple\nPair = namedtuple('Pair', 'low high')\n",
    "unrelated": "VALUE = 1\n",
    "top": (
        f"{IMPORT_KERNEL}from sample import constants, middle, unrelated\n"
        "@kernel\ndef get_total(): return middle.get_middle() + constants.OFFSET + get_zero()\n"
        "@kernel\ndef get_zero(): return constants.SCALE * 0\n"
        "@kernel\ndef get_low(pair): return pair.low\n"
    ),
}


def unload_package():
    for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
        del sys.modules[name]
    kernel_cache._hash_source.cache_clear()
    kernel_cache._warn_cache_unwritable.cache_clear()


def import_again():
    unload_package()
    return importlib.import_module("sample.top")


def edit_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def package(tmp_path, monkeypatch):
    directory = tmp_path / "sample"
    directory.mkdir()
    for name, source in SOURCES.items():
        (directory / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    yield directory
    unload_package()


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [
        ("leaf", "+ 1", "+ 2", 1112),
        ("constants", "SCALE = 10", "SCALE = 20", 1121),
        ("constants", "[100]", "[200]", 1211),
        ("constants", "1000", "2000", 2111),
    ],
)
def test_kernel_after_dependency_edit_runs_new_code(package, module, old, new, expected):
    assert import_again().get_total() == 1111
    edit_file(package / f"{module}.py", old, new)
    assert import_again().get_total() == expected
    assert len(list(package.glob("__pycache__/top.get_total.*.nbc"))) == 1


def test_kernel_after_unrelated_edit_and_new_mtime_loads_from_cache(package):
    import_again().get_total()
    edit_file(package / "unrelated.py", "1", "2")
    for path in package.glob("*.py"):
        os.utime(path, (1, 1))
    get_total = import_again().get_total
    assert get_total() == 1111
    assert get_total.stats.cache_hits and not get_total.stats.cache_misses


def test_kernel_compiled_after_upgrade_by_old_process_is_not_reused(package):
    old_module = import_again()
    edit_file(package / "leaf.py", "+ 1", "+ 2")
    assert old_module.get_total() == 1111
    assert import_again().get_total() == 1112


def test_kernel_after_argument_fields_are_reordered_reads_named_field(package):
    for _ in range(2):
        get_low = import_again().get_low
        assert get_low(importlib.import_module("sample.pair").Pair(low=1, high=2)) == 1
        (package / "pair.py").write_text(SOURCES["pair"].replace("low high", "high low"))


def test_kernel_without_writable_directory_warns_once_and_runs(package, monkeypatch, caplog):
    blocking_file = package / "__pycache__"  # unlike a permission, this also stops root
    blocking_file.touch()
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(blocking_file))
    with caplog.at_level(logging.WARNING, "shoal"):
        assert import_again().get_total() == 1111
    assert caplog.text.count("set NUMBA_CACHE_DIR") == 1


def test_kernel_with_full_disk_warns_once_and_runs(package, monkeypatch, caplog):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "save", raise_disk_full)
    with caplog.at_level(logging.WARNING, "shoal"):
        assert import_again().get_total() == 1111
    assert caplog.text.count("set NUMBA_CACHE_DIR") == 1
