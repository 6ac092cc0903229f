"""A limit on the size of files stands in for a full disk: both cut a write short."""

from contextlib import contextmanager

import pytest


@contextmanager
def nearly_full_disk(largest_file):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
