"""Machine code kept between processes."""

import os

from support.processes import python

from coldpress._runtime import disk_cache

WORK = """
    from coldpress._runtime import loader
    print((T.ones(9, 9) @ T.ones(9, 9)).exp().log().sum().item(), loader.counts["compiled"] > 0)
"""


def test_a_hit_builds_no_ir_and_a_damaged_entry_is_rebuilt(tmp_path):
    assert python(WORK, COLDPRESS_CACHE_DIR=str(tmp_path)) == "729.0 True"
    no_tracing = "    import coldpress._kernel.ir as ir; ir.tracing = None"
    assert python(no_tracing + WORK, COLDPRESS_CACHE_DIR=str(tmp_path)) == "729.0 False"
    entries = sorted(tmp_path.glob("code/*"))
    contents = [entry.read_bytes() for entry in entries]
    flipped = contents[2][:200] + bytes([contents[2][200] ^ 1]) + contents[2][201:]
    for entry, damage in zip(entries, (b"", contents[1][:-9], flipped, contents[4])):
        entry.write_bytes(damage)
    assert python(WORK, COLDPRESS_CACHE_DIR=str(tmp_path)) == "729.0 True"
    assert [entry.read_bytes() for entry in entries] == contents


def test_a_folder_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert python(WORK, COLDPRESS_CACHE_DIR=str(tmp_path / "file" / "below")) == "729.0 True"


def test_the_entries_longest_unused_go_first(tmp_path, monkeypatch):
    monkeypatch.setenv("COLDPRESS_CACHE_DIR", str(tmp_path))
    for age, key in enumerate("abcd"):
        disk_cache.write(key, bytes(1000))
        os.utime(disk_cache._path(key), (age, age))
    disk_cache.read("a")
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 2500)
    disk_cache.prune(tmp_path / "code")
    assert [key for key in "abcd" if disk_cache.read(key)] == ["a", "d"]
