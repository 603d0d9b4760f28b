"""Real browsers, through Selenium and the system's own drivers. Start them only in a network of their own."""

import shutil
from contextlib import contextmanager, suppress

from clinic_rig import eventually, has_own_network
from selenium import webdriver
from selenium.common import exceptions
from selenium.webdriver.common.by import By

#: Each browser's program and its driver.
PROGRAMS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr", "geckodriver")}
_PATIENCE = 60
_NOT_YET = (
    exceptions.NoSuchElementException,
    exceptions.ElementNotInteractableException,
    exceptions.ElementClickInterceptedException,
    exceptions.StaleElementReferenceException,
)


@contextmanager
def started(browser, downloads):
    assert has_own_network(), "browsers call home"
    program, driver = map(shutil.which, PROGRAMS[browser])
    if browser == "chromium":
        options, service, start = webdriver.ChromeOptions(), webdriver.ChromeService(driver), webdriver.Chrome
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
        options.add_argument("--no-sandbox")  # it cannot be had as root, which the namespace makes us
    else:
        options, service, start = webdriver.FirefoxOptions(), webdriver.FirefoxService(driver), webdriver.Firefox
        options.set_preference("browser.download.folderList", 2)
        options.set_preference("browser.download.dir", str(downloads))
        options.set_preference("pdfjs.disabled", True)
    options.binary_location = program
    options.add_argument("--headless")
    with start(options=options, service=service) as running:
        yield running


class Window:
    """One window of a browser, used as a person would."""

    def __init__(self, driver, address, size=(1440, 900)):
        self._driver = driver
        driver.switch_to.new_window("window")
        self._handle = driver.current_window_handle
        driver.set_window_size(*size)
        driver.get(address)

    @property
    def driver(self):
        self._driver.switch_to.window(self._handle)
        return self._driver

    def run(self, script, *values):
        return self.driver.execute_script(script, *values)

    def texts(self, selector):
        """Of the elements that are shown."""
        shown = "[...document.querySelectorAll(arguments[0])].filter((part) => part.checkVisibility())"
        return self.run(f"return {shown}.map((part) => part.textContent.trim())", selector)

    def sees(self, selector, *words):
        """Wait until as many elements are shown as there are `words`, each holding its own."""

        def is_shown():
            texts = self.texts(selector)
            return len(texts) == len(words) and all(word in text for word, text in zip(words, texts, strict=True))

        try:
            eventually(is_shown, _PATIENCE)
        except TimeoutError:
            shown = {part: self.texts(part) for part in (selector, "#messages")}
            raise AssertionError(f"expected {words}, found {shown}") from None

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def click(self, selector):
        """Wait until it is there to be clicked."""

        def is_clicked():
            with suppress(*_NOT_YET):
                self.find(selector).click()
                return True

        eventually(is_clicked, _PATIENCE)

    def press(self, *keys):
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def shows(self, file):
        """Wait until the photo is on screen, and can be graded."""
        self.sees("#panel[aria-busy=false]:has(#choices[data-ready=true]) #file", file)

    def grades(self, file, *keys):
        self.shows(file)
        self.press(*keys)

    def signs(self, name):
        self.click("#reviewer")
        self.press(name, webdriver.Keys.ENTER)
