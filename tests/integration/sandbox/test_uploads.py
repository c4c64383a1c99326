"""Python's own clients. Those of trackers and stores are in tests/libraries/services."""

import os
import subprocess
import sys

import pytest
from loopback import serving

from pytest_dataorder.sandbox import children
from pytest_dataorder.sandbox.bounds import Bounds

POST = "import urllib.request; urllib.request.urlopen('http://127.0.0.1:{port}', b'weights')"
ASYNC = """
import asyncio
async def put():
    reader, writer = await asyncio.open_connection('127.0.0.1', {port})
    writer.write(b'PUT /last.pt HTTP/1.1\\r\\n\\r\\n')
    await reader.read()
asyncio.run(put())
"""
CLIENTS = {
    "POST": POST,
    "PUT": ASYNC,
    "MAIL": "import smtplib; smtplib.SMTP('127.0.0.1', {port}).sendmail('job@localhost', 'team@localhost', 'done')",
    "DELE": "import ftplib; ftp = ftplib.FTP(); ftp.connect('127.0.0.1', {port}); ftp.delete('last.pt')",
    # A program that is not contained has no network at all.
    "POST /": f"import subprocess, sys; subprocess.run([sys.executable, '-I', '-c', {POST!r}])",
}


@pytest.fixture
def heard(tmp_path):
    def run(source, verb, is_contained):
        bounds = Bounds(str(tmp_path / "diverted"), str(tmp_path), str(tmp_path), [str(tmp_path), "/dev"])
        environment = os.environ | (children.variables(bounds, os.environ) if is_contained else {})
        with serving(speaks_first=verb in ("MAIL", "DELE")) as (port, lines):
            subprocess.run([sys.executable, "-c", source.format(port=port)], env=environment, timeout=60, check=False)
        return any(line.upper().startswith(verb) for line in lines)

    return run


@pytest.mark.parametrize("verb", CLIENTS)
def test_what_changes_a_service_does_not_reach_it(heard, verb):
    assert [heard(CLIENTS[verb], verb, is_contained) for is_contained in (False, True)] == [True, False]


def test_a_download_does(heard):
    assert heard(POST.replace(", b'weights'", ""), "GET", is_contained=True)
