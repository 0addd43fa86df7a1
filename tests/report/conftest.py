"""A real browser."""

import os
import shutil

import pytest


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
