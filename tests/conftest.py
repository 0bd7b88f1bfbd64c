import os
import socket

import pytest

if "PYTEST_XDIST_WORKER" in os.environ:
    # The workers already fill the cores, so more threads would only wait for each other.
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, request):
    """Give every test its own working folder, cache and data root, and no network."""
    marks = {mark.name for mark in request.node.iter_markers()}
    if not marks & {"report", "programs"}:
        monkeypatch.setattr("uqbench.report.page.write_report", lambda *_: None)
    if not marks & {"reference", "programs"}:
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("it used the network"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UQBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("UQBENCH_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("COLUMNS", "200")
