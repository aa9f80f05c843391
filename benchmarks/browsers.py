"""Real browsers, and a user's hands on the editor. The editor's tests, timings and picture share them."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.remote.webdriver import WebDriver
from selenium.webdriver.support.wait import WebDriverWait

DRIVERS = {"chromium": "chromedriver", "firefox": "geckodriver"}
WINDOW = 1280, 800


def start(name: str, downloads: Path) -> WebDriver:
    """Start "chromium" or "firefox" with a new profile and no traffic of its own. Its driver must be on PATH."""
    program = shutil.which(DRIVERS[name]) or DRIVERS[name]  # Given no program, Selenium would download one.
    driver = _chromium(program, downloads) if name == "chromium" else _firefox(program, downloads)
    driver.set_window_size(*WINDOW)
    return driver


def _chromium(program: str, downloads: Path) -> WebDriver:
    options, quiet = webdriver.ChromeOptions(), ["background-networking", "component-update", "sync", "gpu", "quic"]
    for flag in ["headless", "no-first-run", *(f"disable-{one}" for one in quiet)]:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    return webdriver.Chrome(options, webdriver.ChromeService(program))


def _firefox(program: str, downloads: Path) -> WebDriver:
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox-esr") or shutil.which("firefox") or ""
    options.add_argument("-headless")
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(downloads))
    options.set_preference("network.dns.disabled", True)
    for feature in ("browser.download.alwaysOpenPanel", "fission.autostart", "network.captive-portal-service.enabled"):
        options.set_preference(feature, False)
    return webdriver.Firefox(options, webdriver.FirefoxService(program))


@contextmanager
def labelling(folder: Path, out: Path, *options: str) -> Iterator[str]:
    """Run `popout label` on a free port, and give the address that it prints."""
    command = [sys.executable, "-m", "popout", "label", str(folder), "--out", str(out), "--port", "0", "--no-browser"]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(line for line in process.stdout or () if "http://" in line).split()[-1]
        finally:
            process.terminate()


class Hands:
    """Works the editor with the mouse and the keys. Points are in pixels of the open image."""

    def __init__(self, driver: WebDriver) -> None:
        self.driver, self.run = driver, driver.execute_script

    def until(self, condition: Callable[[], Any], seconds: float = 60) -> Any:
        """Wait until the `condition` is true, and return its value."""
        return WebDriverWait(self.driver, seconds, 0.05).until(lambda _: condition())

    def visit(self, address: str) -> None:
        """Load the page afresh, and wait for its first image."""
        self.driver.get("about:blank")
        self.driver.get(address)
        self.until(lambda: self.run("return !!document.querySelector('#pictures img')"))

    def texts(self, selector: str) -> list[str]:
        """Return the text of each element that a CSS selector picks."""
        return self.run("return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)

    def text(self, selector: str) -> str:
        """Return the text of the first such element."""
        return self.texts(selector)[0]

    def boxes(self) -> list[tuple]:
        """Return the picture's boxes as (name, x0, y0, x1, y1, "confirmed" or "suggested"), from the top down."""
        rows = self.run(
            """return [...document.querySelectorAll('#boxes rect')].map(r => [r.dataset.name,
            ...['x', 'y', 'width', 'height'].map(a => +r.getAttribute(a)), r.classList[0]])"""
        )
        boxes = [(name, x, y, round(x + w, 2), round(y + h, 2), kind) for name, x, y, w, h, kind in rows]
        return sorted(boxes, key=lambda box: (box[2], box[1]))

    def _actions(self) -> ActionChains:
        return ActionChains(self.driver, duration=0)

    def _go(self, actions: ActionChains, x: float, y: float) -> ActionChains:
        script = """const m = document.getElementById('world').getScreenCTM();
            return [m.e + m.a * arguments[0], m.f + m.d * arguments[1]]"""
        actions.w3c_actions.pointer_action.move_to_location(*map(round, self.run(script, float(x), float(y))))
        actions.w3c_actions.key_action.pause()
        return actions

    def drag(self, x0: float, y0: float, x1: float, y1: float, holding: str = "", meanwhile: str = "") -> None:
        """Drag from one point to another, perhaps `holding` a key, or pressing one `meanwhile`."""
        actions = self._actions().key_down(holding) if holding else self._actions()
        self._go(self._go(actions, x0, y0).click_and_hold(), (x0 + x1) / 2, (y0 + y1) / 2)
        self._go(actions.send_keys(meanwhile), x1, y1).release()
        (actions.key_up(holding) if holding else actions).perform()

    def point(self, x: float, y: float) -> None:
        """Click on the picture."""
        self._go(self._actions(), x, y).click().perform()

    def click(self, selector: str) -> None:
        """Click on a control."""
        self.driver.find_element("css selector", selector).click()

    def press(self, *keys: str, holding: str = "") -> None:
        """Press keys in turn."""
        actions = self._actions()
        (actions.key_down(holding).send_keys(*keys).key_up(holding) if holding else actions.send_keys(*keys)).perform()

    def type_name(self, name: str) -> None:
        """Fill in the open name field."""
        self.press(name, Keys.ENTER)

    def saved(self) -> None:
        """Wait until the page says that every edit is on disk."""
        self.until(lambda: self.text("#saving") == "Saved")

    def rested(self) -> None:
        """Wait until the model has nothing left to do."""
        self.until(lambda: not self.text("#activity") and self.run("return searching.hidden"), 600)
