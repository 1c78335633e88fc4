"""The pages in headless Chromium, served by the real service, with puppets for workers."""

import pytest
from playwright.sync_api import expect

from tailrace.engine.progress import Phase, Progress
from tailrace.server import messages
from tailrace.server.messages import Cause
from tests.server import reports
from tests.server.conftest import SHOP, TOKEN, eventually

MARKUP = '<img src=x onerror="document.title=1"><b>'

expect.set_options(timeout=30_000)


def troubled(_):
    return [
        *reports.listed("orders", "users"),
        *reports.live("orders", "email"),
        *reports.live("orders", "email", MARKUP),
        messages.Progressed("orders", Progress(Phase.SNAPSHOTTING, items=250, expected_items=1000, lag_seconds=2)),
        *reports.failed("users", Cause.RESYNC_NEEDED, f"No {MARKUP} here."),
    ]


@pytest.fixture
def site(serve, puppets):
    puppets.script = troubled
    return serve(SHOP)


def tab_to(page, name):
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent") == name:
            return
    pytest.fail(f"The keyboard does not reach {name}")


def test_it_shows_the_state_as_text_in_both_themes_and_on_a_phone(site, page):
    page.goto(f"{site.url}/#token={TOKEN}")
    expect(page.get_by_role("progressbar", name="Snapshot of orders")).to_have_attribute("aria-valuenow", "25")
    expect(page.locator(".notice")).to_contain_text(f"No {MARKUP} here.Since ")
    expect(page.locator(".notice")).to_contain_text("Re-sync the table.")
    expect(page.locator(".activity")).to_contain_text(f"Added the column orders.{MARKUP}")
    expect(page.locator(".figures")).to_contain_text("Retention left24 h")
    assert TOKEN not in page.url
    page.get_by_role("button", name="Configure orders").click()
    expect(page.get_by_role("radiogroup", name=MARKUP)).to_be_visible()
    assert page.locator("main img, dialog img, b").count() == 0
    page.keyboard.press("Escape")

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.get_by_role("button", name="Switch theme").click()
    assert page.evaluate(background) == light
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_every_control_works_by_keyboard(site, page, puppets, sim):
    def press(name):
        expect(page.get_by_role("button", name=name, exact=True).last).to_be_enabled()
        tab_to(page, name)
        page.keyboard.press("Enter")

    sim.create_table("carts")
    page.goto(site.url)
    page.get_by_label("API token").press_sequentially("wrong\n")
    expect(page.get_by_role("alert")).to_contain_text("not the service's")
    page.get_by_label("API token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="shop")).to_be_visible()

    press("Skip to content")
    press("Sync now")
    eventually(lambda: len(puppets.orders) == 2)
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Resume")).to_be_focused()  # the same element, through a refresh
    assert site.written()["paused"]

    press("Choose tables")
    expect(page.get_by_role("checkbox", name="carts")).to_be_visible()
    page.keyboard.press("Tab")
    page.keyboard.press("Space")
    press("Save")
    expect(page.get_by_role("rowheader", name="carts")).to_be_visible()

    press("Re-sync orders")
    expect(page.get_by_role("dialog")).to_contain_text("When you re-sync")
    press("Re-sync")
    expect(page.get_by_role("rowheader", name="orders")).to_contain_text("Re-sync pending")

    press("Configure orders")
    expect(page.get_by_label("Mode")).to_be_focused()
    page.keyboard.press("ArrowDown")
    tab_to(page, "Another attribute, or a path such as address.street")
    page.keyboard.type("card.number\n")
    press("Save")
    expect(page.get_by_role("button", name="Configure orders")).to_be_focused()
    assert site.written()["tables"] == {"orders": {"mode": "packed", "block": ["card.number"]}}

    press("Settings")
    press("Test connection")
    expect(page.locator(".finding").first).to_contain_text("There is no table orders")


def test_the_api_reference_needs_no_network(site, page):
    page.goto(f"{site.url}/docs")
    expect(page.locator('[data-path="/v1/connections/{connection}/pause"]')).to_be_visible()
