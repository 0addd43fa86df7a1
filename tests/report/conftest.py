"""A real browser, and runs without their export."""

import os
import shutil
from unittest import mock

import pytest


@pytest.fixture(scope="module")
def no_export():
    """Let a run's export fail at once. It would take as long as the page."""
    failure = RuntimeError("These tests need none.")
    with mock.patch("keras_capsnet.export.signatures.trace_signatures", side_effect=failure):
        yield


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    switches = ["headless", "disable-gpu", "disable-background-networking", "disable-dev-shm-usage"]
    switches += ["disable-component-update", "disable-sync", "disable-quic", "no-first-run"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        switches.append("no-sandbox")
    for switch in switches:
        options.add_argument(f"--{switch}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser
