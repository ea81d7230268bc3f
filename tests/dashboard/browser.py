"""Headless Chromium, used as a person uses Horizon."""

import contextlib
import json
import os
import shutil
import urllib.parse

from selenium import webdriver
from selenium.common.exceptions import (
    ElementClickInterceptedException,
    NoSuchElementException,
    StaleElementReferenceException,
)
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

from flowtap.lab import horizon
from tests.harness.waiting import PATIENCE

PANEL = "/project/flowtap/"
# If this became markup, the console would tell; AngularJS would make 49 of the rest.
HOSTILE = """<img src=x onerror="console.error('run')">{$ 7*7 $}&amp;</textarea>"""

_FLAGS = (
    "--headless",
    "--window-size=1440,1000",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # A page that names another host is noticed, and reaches nobody.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_KEEP_MESSAGES = """
    document.addEventListener('DOMContentLoaded', () => {
        window.flowtapMessages = document.querySelector('.messages')?.textContent;
    });
"""
_PASSING = (
    ElementClickInterceptedException,
    NoSuchElementException,
    StaleElementReferenceException,
)


def programs():
    """Chromium and its driver, each None if it is not on PATH."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    return chromium, shutil.which("chromedriver")


class Browser:
    def __init__(self, lab):
        self.origin = lab.horizon_url().rstrip("/")
        self._password = horizon.password(lab.files)
        self.user = None
        self._cookies = {}
        options = webdriver.ChromeOptions()
        options.binary_location, driver = programs()
        for flag in _FLAGS:
            options.add_argument(flag)
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")
        options.ignore_local_proxy_environment_variables()
        options.set_capability(
            "goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"}
        )
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(driver))
        self.driver.execute_cdp_cmd(
            "Page.addScriptToEvaluateOnNewDocument", {"source": _KEEP_MESSAGES}
        )

    def close(self):
        self.driver.quit()

    def log_in(self, user):
        """Only the first time through the form; later by that login's cookies."""
        if user == self.user:
            return
        self.driver.get("about:blank")
        self.driver.execute_cdp_cmd("Network.clearBrowserCookies", {})
        if user in self._cookies:
            self.driver.execute_cdp_cmd("Network.setCookies", self._cookies[user])
        else:
            self.enter_password(user)
        self.user = user

    def enter_password(self, user):
        self.open("/auth/login/")
        self.fill(username=user, password=self._password)
        self.follow("#loginBtn")
        self.find("#content_body")
        self._cookies[user] = self.driver.execute_cdp_cmd("Network.getCookies", {})

    @contextlib.contextmanager
    def another_tab(self):
        first = self.driver.current_window_handle
        self.driver.switch_to.new_window("tab")
        try:
            yield
        finally:
            self.driver.close()
            self.driver.switch_to.window(first)

    def open(self, path):
        self.driver.get(self.origin + path)

    @property
    def path(self):
        return self.driver.current_url.removeprefix(self.origin)

    def until(self, condition, what=""):
        wait = WebDriverWait(self.driver, PATIENCE, 0.1, _PASSING)
        return wait.until(lambda driver: condition(), what)

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def find(self, selector):
        """The first visible match, once there is one."""
        return self.until(
            lambda: next((e for e in self.all(selector) if e.is_displayed()), None),
            f"nothing matches {selector}",
        )

    def text(self, selector="#content_body"):
        return self.until(lambda: [self.find(selector).text])[0]

    def texts(self, selector):
        script = (
            "return [...document.querySelectorAll(arguments[0])]"
            ".map(each => each.innerText.trim())"
        )
        return self.driver.execute_script(script, selector)

    def click(self, selector):
        self.until(lambda: self.find(selector).click() or True, f"click {selector}")

    def follow(self, selector):
        """Click, and wait until another page has loaded."""
        self.driver.execute_script("window.left = true")
        self.click(selector)
        loaded = "return !window.left && document.readyState == 'complete'"
        self.until(lambda: self.driver.execute_script(loaded), f"leave by {selector}")

    def fill(self, form="id", /, **values):
        """By the fields' names. An option is chosen by how its text begins."""
        for name, value in values.items():
            self.until(
                lambda name=name: len(self.all(f"[id={form}_{name}]")) == 1, name
            )
            if isinstance(value, bool):
                box = self.all(f"#{form}_{name}")[-1]
                if box.is_selected() != value:
                    self.click(f"label[for={form}_{name}]")
                continue
            field = self.find(f"#{form}_{name}")
            if field.tag_name == "select":
                texts = [
                    o.startswith(value) for o in self.texts(f"#{form}_{name} option")
                ]
                assert any(texts), f"{name} offers no {value!r}"
                Select(field).select_by_index(texts.index(True))
            else:
                field.clear()
                field.send_keys(str(value))

    def submit(self):
        """A dialog's form, which must be accepted."""
        self.follow(".modal-footer .btn-primary")

    def refusal(self, field):
        """Submit a dialog's form, and return the error that comes back at a field."""
        self.driver.execute_script("$('.modal .help-block').remove()")
        self.click(".modal-footer .btn-primary")
        return self.text(f".modal .has-error:has(#id_{field}) .help-block")

    def act(self, table, id, action):
        """Press a row's button, which may be in its menu. Confirms a dangerous one."""
        button = f"#{table}__row_{id}__action_{action}"
        if not self.all(button)[0].is_displayed():
            self.click(f".btn-group:has({button}) .dropdown-toggle")
        return self._press(button)

    def act_on(self, table, ids, action):
        """Tick some rows, and press a button of the table's menu."""
        self.dismiss_messages()
        for id in ids:
            self.click(f"#{table}__row__{id} .multi_select_column label")
        self.click(f"#{table} .table_actions_menu .dropdown-toggle")
        return self._press(f"#{table}__action_{action}")

    def _press(self, button):
        classes = self.all(button)[0].get_attribute("class")
        if "ajax-modal" in classes:
            return self.click(button)
        if "btn-danger" not in classes:
            return self.follow(button)
        self.click(button)
        question = self.text(".modal-body")
        self.follow(".modal-footer .btn-danger")
        return question

    def messages(self):
        """Those that came with the page, also if they have faded since."""
        return self.driver.execute_script("return window.flowtapMessages")

    def dismiss_messages(self):
        self.driver.execute_script("$('.messages .alert').remove()")

    def wait_for(self, text, selector="#content_body"):
        self.until(lambda: text in self.text(selector), f"{text!r} in {selector}")

    def screenshot(self, name):
        """Saved only if FLOWTAP_SCREENSHOTS names a directory."""
        if directory := os.environ.get("FLOWTAP_SCREENSHOTS"):
            self.driver.save_screenshot(f"{directory}/{name}.png")

    def complaints(self):
        """Since the last call: the console's errors, and requests to other origins."""
        found = [
            entry["message"]
            for entry in self.driver.get_log("browser")
            if entry["level"] == "SEVERE"
        ]
        for entry in self.driver.get_log("performance"):
            event = json.loads(entry["message"])["message"]
            if event["method"] == "Network.requestWillBeSent":
                url = urllib.parse.urlsplit(event["params"]["request"]["url"])
                ours = f"{url.scheme}://{url.netloc}" == self.origin
                if not ours and url.scheme not in ("about", "blob", "chrome", "data"):
                    found.append(f"a request to {url.geturl()}")
        return found
