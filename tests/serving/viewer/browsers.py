"""Stock Chromium and Firefox through WebDriver. Neither resolves a name, so neither reaches beyond loopback."""

import os
import shutil
import time

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

_PATIENCE = 30  # seconds
_CHROMIUM_ARGUMENTS = (
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-smooth-scrolling",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "general.smoothScroll": False,
    "fission.autostart": False,  # a process for each site only costs time here
    "dom.ipc.processPrelaunch.enabled": False,
}


def _program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or pytest.skip(f"{names[0]} is not on PATH")


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = _program("chromium", "chromium-browser")
    options.enable_bidi = True
    for argument in _CHROMIUM_ARGUMENTS:
        options.add_argument(argument)
    return webdriver.Chrome(options, webdriver.ChromeService(_program("chromedriver")))


def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = _program("firefox-esr", "firefox")
    options.enable_bidi = True
    options.add_argument("--headless")
    for name, value in _FIREFOX_PREFERENCES.items():
        options.set_preference(name, value)
    return webdriver.Firefox(options, webdriver.FirefoxService(_program(os.environ.get("GECKODRIVER", "geckodriver"))))


class Tab:
    """The viewer in a browser. Each action waits until its page is drawn. `errors` has those that scripts raised."""

    def __init__(self, driver):
        self.driver = driver
        self.errors = []
        driver.script.add_javascript_error_handler(lambda entry: self.errors.append(entry.text))

    def resize(self, width, height=700):
        viewport = {"width": width, "height": height}
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=viewport)

    def open(self, url):
        """Load the page anew."""
        self.driver.get("about:blank")
        self.driver.get(url)
        self.settle()

    def go(self, fragment):
        """Change the address, as a link does."""
        script = """const [fragment, done] = arguments;
            addEventListener("hashchange", () => done(), {once: true});
            location.hash = fragment"""
        self.driver.execute_async_script(script, fragment)
        self.settle()

    def back(self):
        before = self.run("return location.href")
        self.run("history.back()")
        self.until(lambda: self.run("return location.href") != before)
        self.settle()

    def settle(self):
        drawn = """const fields = new URLSearchParams(location.hash.slice(1));
            const view = ["page", "folder", "file", "line", "digest", "task"].map((name) => fields.get(name));
            return document.querySelector(".frame:not([aria-busy]) .page")?.dataset.key === JSON.stringify(view)"""
        self.until(lambda: self.run(drawn))

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def until(self, holds):
        deadline = time.monotonic() + _PATIENCE
        while not holds():
            assert time.monotonic() < deadline, f"The page has not changed as expected: {self.text('main')}"
            time.sleep(0.02)

    def texts(self, selector):
        """The text of each element, with single spaces."""
        script = "return [...document.querySelectorAll(arguments[0])].map((element) => element.textContent)"
        return [" ".join(text.split()) for text in self.run(script, selector)]

    def text(self, selector=".page"):
        return " ".join(self.texts(selector))

    def attributes(self, selector, name):
        script = "return [...document.querySelectorAll(arguments[0])].map((one) => one.getAttribute(arguments[1]))"
        return self.run(script, selector, name)

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def click(self, selector):
        self.find(selector).click()
        self.settle()

    def point_at(self, selector):
        webdriver.ActionChains(self.driver, duration=0).move_to_element(self.find(selector)).perform()

    def focus(self, selector):
        self.run("document.querySelector(arguments[0]).focus()", selector)

    def has_focus(self, selector):
        return self.run("return document.activeElement.matches(arguments[0])", selector)

    def press(self, *keys):
        """Each is the name of a key, such as `ENTER`, or else text to type."""
        for key in keys:
            webdriver.ActionChains(self.driver).send_keys(getattr(Keys, key, key)).perform()
            self.settle()

    def is_on_screen(self, selector):
        script = """const {top, bottom} = document.querySelector(arguments[0]).getBoundingClientRect();
            return top >= 0 && bottom <= innerHeight"""
        return self.run(script, selector)

    def use_scheme(self, scheme):
        """Show the page as it is on a system that prefers `light` or `dark`."""
        self.run("document.documentElement.style.colorScheme = arguments[0]", scheme)

    def faint(self):
        """The elements whose text has a contrast of under 4.5 with what lies behind it, which is WCAG's limit."""
        return self.run(
            """const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
            const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
            const luminanceAfter = (colours) => {
              for (const colour of colours) {
                canvas.fillStyle = colour;
                canvas.fillRect(0, 0, 1, 1);
              }
              const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => linear(byte / 255));
              return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
            };
            const layers = (one) => (one ? [...layers(one.parentElement), getComputedStyle(one).backgroundColor] : []);
            const hasText = (element) => [...element.childNodes].some((node) => node.data?.trim());
            return [...document.querySelectorAll(".frame *")].filter(hasText).filter((element) => {
              const behind = luminanceAfter(layers(element)) + 0.05;
              const {fill, color} = getComputedStyle(element);
              const text = luminanceAfter([element.closest("svg") ? fill : color]) + 0.05;
              return Math.max(behind, text) / Math.min(behind, text) < 4.5;
            }).map((element) => element.outerHTML.slice(0, 100))"""
        )

    def cut_off(self):
        """The elements that reach past a side of the window, or of the chart or the cell that holds them."""
        return self.run(
            """const sides = (element) => element.getBoundingClientRect();
            const leaves = (own, outer) => own.width && (own.left < outer.left - 1 || own.right > outer.right + 1);
            return [...document.querySelectorAll("main *, aside li *")].filter((element) => {
              const holder = element.parentElement.closest("figure svg, td, article") ?? document.documentElement;
              return element.checkVisibility() && leaves(sides(element), sides(holder));
            }).map((element) => element.outerHTML.slice(0, 100))"""
        )
