"""Real browsers, and a user's hands on the editor."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

SIZE = 1280, 800


def start(name, downloads):
    """Start "chromium" or "firefox" with a new profile and no traffic of its own."""
    program = shutil.which("chromedriver" if name == "chromium" else "geckodriver")
    if not program:
        pytest.skip(f"needs {name} and its driver on PATH")
    if name == "chromium":
        options = webdriver.ChromeOptions()
        quiet = ["background-networking", "component-update", "sync", "gpu", "quic"]
        for flag in ["headless", "no-first-run", *(f"disable-{one}" for one in quiet)] + ["no-sandbox"] * (
            not os.geteuid()
        ):
            options.add_argument(f"--{flag}")
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
        driver = webdriver.Chrome(options, webdriver.ChromeService(program))
    else:
        options = webdriver.FirefoxOptions()
        options.binary_location = shutil.which("firefox-esr") or shutil.which("firefox")
        options.add_argument("-headless")
        preferences = {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
        preferences |= {"browser.download.alwaysOpenPanel": False, "fission.autostart": False}
        preferences |= {"network.dns.disabled": True, "network.captive-portal-service.enabled": False}
        for preference, value in preferences.items():
            options.set_preference(preference, value)
        driver = webdriver.Firefox(options, webdriver.FirefoxService(program))
    driver.set_window_size(*SIZE)
    return driver


class Hands:
    """Works the editor with the mouse and the keys. Points are in pixels of the open image."""

    def __init__(self, driver):
        self.driver, self.run = driver, driver.execute_script

    def until(self, condition, seconds=30):
        return WebDriverWait(self.driver, seconds, 0.05).until(lambda _: condition())

    def visit(self, address):
        self.driver.get("about:blank")
        self.driver.get(address)
        self.until(lambda: self.run("return !!document.querySelector('#pictures img')"))

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)

    def text(self, selector):
        return self.texts(selector)[0]

    def boxes(self):
        """Return the picture's boxes as (name, x0, y0, x1, y1, kind), from the top down."""
        rows = self.run(
            """return [...document.querySelectorAll('#boxes rect')].map(r => [r.dataset.name,
            ...['x', 'y', 'width', 'height'].map(a => +r.getAttribute(a)), r.classList[0]])"""
        )
        boxes = [(name, x, y, round(x + w, 2), round(y + h, 2), kind) for name, x, y, w, h, kind in rows]
        return sorted(boxes, key=lambda box: (box[2], box[1]))

    def _actions(self):
        return ActionChains(self.driver, duration=0)

    def _go(self, actions, point):
        script = """const m = document.getElementById('world').getScreenCTM();
            return [m.e + m.a * arguments[0], m.f + m.d * arguments[1]]"""
        actions.w3c_actions.pointer_action.move_to_location(*map(round, self.run(script, *map(float, point))))
        actions.w3c_actions.key_action.pause()
        return actions

    def drag(self, x0, y0, x1, y1, holding=None, meanwhile=None):
        actions = self._actions().key_down(holding) if holding else self._actions()
        self._go(self._go(actions, (x0, y0)).click_and_hold(), ((x0 + x1) / 2, (y0 + y1) / 2))
        self._go(actions.send_keys(meanwhile) if meanwhile else actions, (x1, y1)).release()
        (actions.key_up(holding) if holding else actions).perform()

    def point(self, x, y):
        self._go(self._actions(), (x, y)).click().perform()

    def click(self, selector):
        self.driver.find_element("css selector", selector).click()

    def press(self, *keys, holding=None):
        actions = self._actions()
        (actions.key_down(holding).send_keys(*keys).key_up(holding) if holding else actions.send_keys(*keys)).perform()

    def type_name(self, name):
        self.press(name, Keys.ENTER)

    def saved(self):
        self.until(lambda: self.text("#saving") == "Saved")
