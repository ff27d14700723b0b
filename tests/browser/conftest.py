"""A real browser and a real JupyterLab. A request to any other place is blocked, and fails the test."""

import contextlib
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser import lab as jupyterlab
from tests.browser.chromium import MISSING, find_chromium
from tests.browser.server import serve

PATIENCE_MS = 60_000
FLAGS = (
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # With no GPU, Chromium would emulate one, which is slower than drawing without.
    "--disable-gpu",
    "--disable-software-rasterizer",
)
# These need Colab's packages, so `make test-colab` asks for them by name.
collect_ignore = ["test_notebook6.py", "test_apply_notebook6.py"]


# Not for the session: while Playwright is open, its event loop runs in this thread.
@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        path = find_chromium(playwright) or pytest.fail(MISSING)
        with contextlib.closing(playwright.chromium.launch(executable_path=path, args=FLAGS)) as browser:
            yield browser


@pytest.fixture
def page(browser):
    outside_requests = []

    def block(route):
        outside_requests.append(route.request.url)
        route.abort()

    with browser.new_context(viewport={"width": 1280, "height": 1600}) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        context.route(re.compile(r"^https?://(?!127\.0\.0\.1[:/])"), block)
        yield context.new_page()
    assert outside_requests == []


@pytest.fixture(scope="session")
def lab_server(tmp_path_factory, warm_kernel):
    with serve("jupyterlab", tmp_path_factory.mktemp("lab"), *jupyterlab.OPTIONS) as server:
        yield server


@pytest.fixture
def lab(page, lab_server, warm_kernel):
    yield jupyterlab.Lab(page, lab_server, warm_kernel)
    page.goto("about:blank")
    lab_server.stop_kernels(page.request)
