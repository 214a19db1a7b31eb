"""Using the page as a person does, and the awkward names that the fixtures put on it."""

import re

import polars as pl
from polars.testing import assert_frame_equal

MARKUP = '<img src="x" onerror="alert(1)">'
RARE, UNSEEN = f"rare; give {MARKUP}", "never in training"
_FAMILY = "treatment//cardiovascular|shock|vasopressors|by continuous intravenous infusion|"
LONG_CODES = [f"{_FAMILY}norepinephrine {sign} 0.1 micrograms/kg/min" for sign in ("<=", ">")]
PATIENCE = 60_000
_NUMBER = re.compile(r"[+-]?\d[\d,]*\.?\d*")


class Lab:
    """Each action but `type` waits until the page has its answers."""

    def __init__(self, page, reproduce):
        self.page, self._reproduce = page, reproduce
        page.set_default_timeout(PATIENCE)

    def settle(self):
        is_settled = "document.querySelector('main') && !document.querySelector('[aria-busy=true]')"
        self.page.wait_for_function(f"() => {is_settled}")
        return self

    def open(self, source, view=None):
        tabs = self.page.get_by_role("navigation", name="Runs and studies")
        tabs.get_by_role("button", name=source).press("Enter")
        return self.settle().press(view) if view else self.settle()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def control(self, label):
        return self.page.get_by_label(label, exact=True)

    def press(self, name):
        self.button(name).last.press("Enter")
        return self.settle()

    def search(self, label, text):
        """Each match's name and detail."""
        box = self.page.get_by_role("combobox", name=label, exact=True)
        box.press("Escape")
        box.fill(text) if text else box.click()
        listed = self.page.get_by_role("listbox", name=label, exact=True)
        listed.wait_for()
        return [tuple(text.split("\n")) for text in listed.get_by_role("option").all_inner_texts()]

    def pick(self, label, text):
        box = self.page.get_by_role("combobox", name=label, exact=True).and_(
            self.page.locator("input")
        )
        box.fill(text)
        box.press("Enter")
        return self.settle()

    def choose(self, label, option):
        self.page.get_by_role("combobox", name=label).last.select_option(label=option)
        return self.settle()

    def type(self, label, text):
        """Without pressing Enter, leaving the control, or waiting."""
        self.control(label).last.select_text()
        self.page.keyboard.type(text)
        return self

    def set(self, label, text):
        self.control(label).last.fill(text)
        return self.settle()

    def answer(self, view):
        return self.page.locator(f"[data-view={view}]")

    def command(self, view):
        return self.settle().answer(view).locator("pre").text_content()

    def download(self, view, file):
        with self.page.expect_download() as download:
            self.answer(view).get_by_role("button", name=file, exact=True).click()
        return download.value.path().read_bytes()

    def table(self, view, file):
        return pl.read_csv(self.download(view, file), infer_schema_length=None)

    def reproduced(self, view):
        """The tables that the view's command writes."""
        has_inputs = self.answer(view).get_by_role("button", name="inputs.zip").count()
        inputs = self.download(view, "inputs.zip") if has_inputs else None
        return self._reproduce(self.command(view), inputs)

    def agreed(self, view, file):
        """The table that is exported at once, which must be the one that the command writes."""
        exported = self.table(view, file)
        assert_frame_equal(exported, self.reproduced(view)[file])
        return exported

    def texts(self, selector):
        return self.settle().page.locator(selector).all_inner_texts()

    def text(self, selector):
        return self.settle().page.locator(selector).inner_text()


def assert_shows(text, *values):
    """The text's numbers are these values, each rounded to the digits that are shown."""
    shown = _NUMBER.findall(re.sub("[\N{MINUS SIGN}]", "-", text))
    assert len(shown) == len(values), (text, values)
    for number, value in zip(shown, values, strict=True):
        last_digit = 10.0 ** -len(number.partition(".")[2])
        assert abs(float(number.replace(",", "")) - value) <= 0.51 * last_digit, (text, values)


def overlap(first, second):
    """Whether two bounding boxes do."""
    return all(
        first[start] < second[start] + second[size] - 1
        and second[start] < first[start] + first[size] - 1
        for start, size in (("x", "width"), ("y", "height"))
    )
