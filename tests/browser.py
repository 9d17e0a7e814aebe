"""A headless Chromium on the page of `fluxline watch`."""

import base64
import io
import os
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from native import tool
from processes import wait_for

QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server"
)
READ_PICTURE = """
const canvas = document.createElement("canvas");
const picture = document.getElementById("picture");
[canvas.width, canvas.height] = [picture.naturalWidth, picture.naturalHeight];
canvas.getContext("2d").drawImage(picture, 0, 0);
return canvas.toDataURL().split(",")[1];
"""


@contextmanager
def chromium(downloads, size=(1300, 760)):
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = tool("chromium")
    for flag in (*QUIET.split(), f"--window-size={size[0]},{size[1]}"):
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(tool("chromedriver"))) as driver:
        yield Page(driver, downloads)


class Page:
    def __init__(self, driver, downloads):
        self.driver, self.downloads = driver, downloads

    def open(self, link):
        self.driver.get("about:blank")
        self.driver.get(link)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def read(self, selector, what="innerText"):
        """Of each element that matches and is not hidden, at one moment."""
        script = "return [...document.querySelectorAll(arguments[0])].filter(e => !e.hidden)"
        return self.driver.execute_script(f"{script}.map(e => e.{what})", selector)

    def says(self, selector, text, what="innerText"):
        try:
            wait_for(lambda: any(text in each for each in self.read(selector, what)))
        except AssertionError:
            seen = self.read(selector, what), self.read("#message")
            raise AssertionError(f"{selector} never said {text!r}: {seen}") from None

    def shows(self, text):
        """Waits for a picture with this in its title or caption."""
        self.says("#picture", text, "alt")

    def choose(self, where, name):
        self.says(f"{where} button span", name)
        self.driver.find_elements("css selector", f"{where} button")[
            self.read(f"{where} button span").index(name)
        ].click()

    def slide(self, selector, value):
        script = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('input'))"
        self.driver.execute_script(script, self.find(selector), value)

    def point(self, *places):
        """Clicks at one place or drags between two, given in fractions of the picture."""
        from selenium.webdriver import ActionChains

        stage, actions = self.find("#stage"), ActionChains(self.driver, duration=0)
        width, height = stage.size["width"], stage.size["height"]
        offsets = [((x - 0.5) * width, (y - 0.5) * height) for x, y in places]
        actions.move_to_element_with_offset(stage, *offsets[0]).click_and_hold()
        actions.move_to_element_with_offset(stage, *offsets[-1]).release().perform()

    def pixels(self):
        png = base64.b64decode(self.driver.execute_script(READ_PICTURE))
        return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))

    def download(self, button, pattern):
        self.find(button).click()
        return wait_for(lambda: next(self.downloads.glob(pattern), None))
