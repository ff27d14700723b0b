"""The pytest plugin behind `make test-fast`, which keeps a fixed number of tests, drawn from every file.

A file's share grows with the square root of its size. Within it, each function gets a turn before any has a
second, in the order of a hash. So the draw is the same each time, and new tests join it by themselves.
"""

import collections
import math
import zlib
from pathlib import Path

import pytest

COUNT = 230
# These start browsers, kernels, compilers or large libraries. A single test is left out by the mark `slow`.
SLOW = ("browser", "device", "generators", "trackers", "test_demos.py", "test_libraries.py")


def pytest_ignore_collect(collection_path):
    return (collection_path.parent == Path(__file__).parent and collection_path.name in SLOW) or None


@pytest.hookimpl(trylast=True)  # after `-k` has chosen
def pytest_collection_modifyitems(config, items):
    kept = draw([item for item in items if not item.get_closest_marker("slow")], COUNT)
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def draw(items, count):
    files, turns, calls = collections.defaultdict(list), {}, collections.Counter()
    for item in sorted(items, key=lambda item: zlib.crc32(item.nodeid.encode())):
        files[item.path].append(item)
        turns[item] = calls[item.path, item.originalname]
        calls[item.path, item.originalname] += 1
    ranks = {
        item: position / math.sqrt(len(own))
        for own in files.values()
        for position, item in enumerate(sorted(own, key=turns.get))
    }
    return set(sorted(ranks, key=ranks.get)[:count])
