"""In Chromium: no slip of the hand or of the connection loses work."""

import numpy as np
import pytest
from app.driver import changed, pixels
from playwright.sync_api import expect

from nuwa_lip_diffusers.app.sessions import CLOSED_FILL_SECONDS, CLOSED_SECONDS, UNUSED_SECONDS

pytestmark = pytest.mark.slow

FIRST, SECOND, THIRD = (40, 40), (150, 110), (100, 130)


def start_held_fill(tab, may_finish):
    may_finish.clear()
    tab.paint(FIRST)
    tab.click("Remove")
    expect(tab.page.locator("progress")).to_have_attribute("value", "0.25")


def test_undo_takes_back_one_step_and_redo_returns_it(editing, small, tmp_path):
    tab, results = editing, []
    for place in (FIRST, SECOND):
        tab.paint(place)
        tab.fill()
        results.append(pixels(tab.download(tmp_path)))
    assert changed(*results)[110, 150] and not changed(*results)[:80].any()

    tab.click("Undo")
    assert tab.shows_marked(FIRST, SECOND) == [False, True]
    assert np.array_equal(pixels(tab.download(tmp_path)), results[0])
    for _ in range(3):
        tab.click("Undo")
    unedited = tab.download(tmp_path / "out")
    assert unedited.name == "small.png" and np.array_equal(pixels(unedited), pixels(small))
    expect(tab.button("Undo")).to_be_disabled()
    for _ in range(4):
        tab.click("Redo")
    assert np.array_equal(pixels(tab.download(tmp_path)), results[1])
    expect(tab.button("Redo")).to_be_disabled()


def test_a_fill_and_new_strokes_outlast_a_dropped_connection_and_a_reload(editing, may_finish):
    tab = editing
    tab.set(What_to_insert="a boat")
    start_held_fill(tab, may_finish)
    tab.context.set_offline(True)
    expect(tab.page.locator("#offline")).to_be_visible()
    tab.paint(SECOND)
    tab.context.set_offline(False)
    expect(tab.page.locator("#offline")).to_be_hidden()
    assert tab.shows_marked(FIRST, SECOND) == [True, True]

    tab.page.route("**/commands*", lambda route: route.abort())
    tab.paint(THIRD)
    tab.page.reload()
    expect(tab.activity).to_contain_text("Filling")
    tab.page.unroute("**/commands*")
    may_finish.set()
    expect(tab.fills).to_have_count(1)
    assert tab.shows_marked(FIRST, SECOND, THIRD) == [False, True, True]
    expect(tab.page.get_by_label("What to insert")).to_have_value("a boat")


def test_extend_happens_once_despite_a_lost_answer_or_a_double_click(editing, tmp_path):
    tab = editing
    tab.paint(FIRST)
    tab.fill()
    filled = pixels(tab.download(tmp_path))

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    tab.page.route("**/commands*", lose_the_answer, times=1)
    tab.click("Extend")
    tab.settle()
    expect(tab.note).to_contain_text("280 x 160")
    tab.page.mouse.down(click_count=2)  # the second half, after the first is done
    tab.page.mouse.up(click_count=2)
    tab.fill()
    assert np.array_equal(pixels(tab.download(tmp_path))[:, 40:-40], filled)


def test_only_cancel_ends_a_fill_and_another_can_start_at_once(editing, small, may_finish):
    tab = editing
    start_held_fill(tab, may_finish)
    for name in ("Download at full size", "Extend", "Open photo", "Example: remove a rocket"):
        expect(tab.button(name)).to_be_disabled()
    tab.page.locator("#chooser").set_input_files(small)  # as a drop or a paste would
    expect(tab.notice).to_contain_text("A fill is under way")
    tab.click("Cancel")
    tab.click("Remove")
    expect(tab.activity).to_contain_text("Filling")
    may_finish.set()
    expect(tab.fills).to_have_count(1)
    expect(tab.activity).to_be_hidden()


def test_undoing_an_example_brings_back_the_strokes_and_the_prompt(editing):
    tab, prompt = editing, editing.page.get_by_label("What to insert")
    tab.set(What_to_insert="a boat")
    tab.paint(FIRST)
    tab.click("Example: insert a flower")
    expect(prompt).to_have_value("a yellow flower")
    assert tab.shows_marked((290, 140), FIRST) == [True, False]
    tab.click("Undo")
    expect(prompt).to_have_value("a boat")
    assert tab.shows_marked(FIRST, SECOND) == [True, False]


def test_a_session_outlasts_hours_of_silence_and_says_when_it_has_ended(editing, small, sessions, clock, server_files):
    tab = editing
    clock.now += UNUSED_SECONDS - 1
    sessions.sweep()
    tab.paint(FIRST)
    assert tab.shows_marked(FIRST) == [True]
    clock.now += UNUSED_SECONDS + 1
    tab.wait_until(lambda: not list(server_files.iterdir()))
    tab.paint(SECOND)
    expect(tab.notice).to_contain_text("This session has ended")
    tab.open(small)
    assert tab.shows_marked(FIRST, SECOND) == [False, False]


def test_a_closed_tab_gives_up_its_turn_and_then_its_files(editing, new_tab, url, may_finish, clock, server_files):
    start_held_fill(editing, may_finish)
    (folder,) = server_files.iterdir()
    other = new_tab(url)
    other.click("Example: remove a rocket")
    other.click("Remove")
    expect(other.activity).to_contain_text("1 ahead")
    editing.page.goto("about:blank")

    def has_its_turn():
        clock.now += CLOSED_FILL_SECONDS
        return "Filling" in other.activity.inner_text()

    other.wait_until(has_its_turn)
    other.click("Cancel")
    clock.now += CLOSED_SECONDS + 1
    other.wait_until(lambda: not folder.exists())
    assert other.shows_marked((320, 250)) == [True]
