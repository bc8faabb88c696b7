"""In Chromium: the MLflow UI, and reading a report."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")


@contextmanager
def _open_page():
    with sync_playwright() as playwright:
        arguments = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)
        yield browser.new_page(viewport={"width": 1600, "height": 1000})


def read_comparison(url, screenshot_path):
    """Open `url` with no click, and return the page's text and the colour of each method's bar, by name."""
    with _open_page() as page:
        page.set_default_timeout(90_000)
        page.goto(url)
        page.locator(".js-plotly-plot").nth(2).wait_for()
        page.wait_for_timeout(3000)
        page.screenshot(path=screenshot_path)
        bars = page.locator(".js-plotly-plot").first.evaluate("plot => plot.data[0]")
        return page.inner_text("body"), dict(zip(bars["names"], bars["marker"]["color"], strict=True))


def download_cp_stats(url, output_directory):
    """Download cp_stats.parquet from the run page at `url`, and return its path."""
    with _open_page() as page:
        page.set_default_timeout(90_000)
        page.goto(url)
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("cp_stats.parquet").click()
        with page.expect_download() as download:
            page.locator("button[data-component-id*='artifactview']").last.click()
        download.value.save_as(output_directory / "cp_stats.parquet")
        return output_directory / "cp_stats.parquet"


def read_report(path):
    """Return a report's text and image count. Assert that it makes no request and has no injected script."""
    with _open_page() as page:
        events = []
        page.on(
            "request",
            lambda request: request.url.startswith(("data:", path.as_uri())) or events.append(request),
        )
        for event in ("dialog", "pageerror", "console"):
            page.on(event, lambda event_data: events.append(event_data))
        page.goto(path.as_uri())
        widths = page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)")
        assert not events and all(widths) and not page.query_selector("[onerror]")
        assert page.locator("script").count() == bool(page.locator("table.sortable").count())
        assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
        return page.inner_text("body"), len(widths)


def sort_report_column(path, heading):
    """Click `heading` of the report's last table twice, and return that column's cells after each click."""
    with _open_page() as page:
        page.goto(path.as_uri())
        table = page.locator("table.sortable").last
        column_number = table.locator("th").all_inner_texts().index(heading) + 1
        orders = []
        for _ in range(2):
            table.get_by_role("button", name=heading).click()
            orders.append(table.locator(f"td:nth-child({column_number})").all_inner_texts())
        return orders
