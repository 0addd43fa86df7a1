"""Ways to read a page."""

import base64
import re
from xml.etree import ElementTree


def figures(path):
    """Return each figure of a page as SVG, by the name under which it is saved."""
    page, data = path.read_text("utf-8"), r'"data:image/svg\+xml;base64,([^"]*)"'
    found = re.findall(rf'class="chart" id="([^"]*)">\s*<div[^>]*>\s*<img src={data}', page)
    found += re.findall(rf'-(\w+)\.svg" href={data}', page)
    return {name: base64.b64decode(svg) for name, svg in found}


def figure_texts(path):
    return {
        name: {text.strip() for text in ElementTree.fromstring(svg).itertext()}
        for name, svg in figures(path).items()
    }


def words(path):
    """Return the page without its markup."""
    text = re.sub(r"<(script|style).*?</\1>|<[^>]*>", "", path.read_text("utf-8"), flags=re.DOTALL)
    return " ".join(text.split())


def assert_fits_a_phone(browser, path):
    """The page does not scroll sideways, and no table breaks a name into letters."""
    phone = {"width": 320, "height": 600, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.get(path.as_uri())
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 320
    assert browser.execute_script("return [...document.images].every(i => i.naturalWidth > 0)")
    heights = "return [...document.querySelectorAll('tr')].map(row => row.offsetHeight)"
    assert max(browser.execute_script(heights)) < 60
    cut_off = (
        "return [...document.querySelectorAll('table')].filter(x => x.offsetWidth > 288).length"
    )
    assert browser.execute_script(cut_off) == 0
    assert browser.get_log("browser") == []
