"""The rules of a session's history, without a browser."""

from concurrent.futures import wait

import numpy as np
import pytest
from app.driver import PATIENCE_SECONDS, changed

from nuwa_lip_diffusers.app import history
from nuwa_lip_diffusers.app.pictures import new_id
from nuwa_lip_diffusers.app.session import Session
from nuwa_lip_diffusers.app.sessions import CLOSED_FILL_SECONDS, CLOSED_SECONDS
from nuwa_lip_diffusers.app.worker import MAX_WAITING, Worker
from nuwa_lip_diffusers.photos import read_photo


@pytest.fixture
def session(sessions, rgb):
    session = sessions.start()
    session.open("photo", read_photo(rgb))
    yield session
    session.close()


def dab(session, x, y):
    session.paint([(x, y)], 7, erases=False)


def finish(session):
    wait([session.run.offer], PATIENCE_SECONDS)
    session.take_fills()


def fill(session, count=1, **typed):
    session.fill(count, typed)
    finish(session)


def shown(session):
    return session.history.current.picture.read().pixels


def marked(session):
    return session.history.current.marks.read()


def test_the_chosen_fill_holds_through_undo_and_into_the_next_edit(session, rgb):
    dab(session, 10, 10)
    fill(session, 2, seed="7", prompt="a cat")  # without one, so small a mark is healed alike for every seed
    first, fills = shown(session), session.history.current.offer.fills
    assert [fill.seed for fill in fills] == [7, 8]
    dab(session, 50, 30)
    session.choose(fills[1].picture.id)
    second = shown(session)
    assert changed(first, second).any() and marked(session)[30, 50]
    session.undo()
    assert np.array_equal(shown(session), second)
    session.redo()
    fill(session)
    assert np.array_equal(shown(session)[:20], second[:20]) and changed(shown(session), rgb)[30, 50]


def test_with_nothing_marked_the_last_hole_is_filled_again_from_the_photo_before(session):
    dab(session, 10, 10)
    results = []
    for seed in "121":
        fill(session, seed=seed, strength="0.7")  # so that what lies under the marks matters
        results.append(shown(session))
    assert changed(results[0], results[1]).any() and np.array_equal(results[0], results[2])


def test_during_a_fill_the_marks_may_change_and_the_picture_may_not(session, rgb, may_finish):
    dab(session, 10, 10)
    fill(session)
    session.undo()
    may_finish.clear()
    session.fill(1, {})
    run = session.run
    assert not session.can_redo  # that step has another picture
    for action in (lambda s: s.extend((1, 0, 0, 0)), lambda s: s.open("b", read_photo(rgb)), lambda s: s.fill(1, {})):
        session.notice = None
        session.perform(new_id(), action)
        assert session.run is run and "under way" in session.notice[1]
    dab(session, 50, 30)
    dab(session, 30, 40)
    session.undo()
    may_finish.set()
    finish(session)
    assert changed(shown(session), rgb)[10, 10]
    assert marked(session)[[10, 30, 40], [10, 50, 30]].tolist() == [False, True, False]


def test_undo_just_after_fill_cancels_it_and_keeps_the_marks(session, may_finish):
    dab(session, 10, 10)
    may_finish.clear()
    session.fill(1, {})
    session.undo()
    assert session.studio.worker.enqueue(lambda: "next").result(PATIENCE_SECONDS) == "next"
    session.take_fills()
    assert (session.run, session.history.current.offer, marked(session)[10, 10]) == (None, None, True)


def test_a_failed_fill_leaves_the_marks_and_says_why(session, monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(session.studio.models[0], "fill", fail)
    dab(session, 10, 10)
    fill(session)
    assert (session.run, session.notice[1], marked(session)[10, 10]) == (None, "The server ran out of memory.", True)


def test_extending_twice_moves_the_marks_and_new_canvas_cannot_be_unmarked(session):
    session.paint([(30, 10), (39, 10)], 1, erases=False)
    session.extend((0.25, 0, 0, 0))
    session.extend((0, 0.5, 0, 0))
    expected = np.ones((72, 80), bool)
    expected[24:, 16:] = False
    expected[34, 46:56] = True
    assert np.array_equal(marked(session), expected)
    session.clear()
    expected[34, 46:56] = False
    assert np.array_equal(marked(session), expected)


def test_old_photos_and_undone_branches_give_up_their_files(session, rgb):
    for index in range(history.MAX_CANVASES + 5):
        session.open(str(index), read_photo(rgb))
    assert len(list(session.folder.iterdir())) == history.MAX_CANVASES + 1
    while session.can_undo:
        session.undo()
    assert session.history.current.name == "4"
    dab(session, 1, 1)
    assert len(list(session.folder.iterdir())) == 1 and not session.can_redo


def test_a_command_is_done_once(session):
    dab(session, 10, 10)
    dab(session, 50, 30)
    for _ in range(2):
        session.perform("the same", Session.undo)
    assert marked(session)[10, 10]


def test_a_tab_that_comes_back_keeps_its_fill_and_its_files(session, sessions, clock, may_finish):
    dab(session, 10, 10)
    may_finish.clear()
    session.fill(1, {})
    sessions.note_closed(session.id)
    clock.now += CLOSED_FILL_SECONDS - 1
    sessions.sweep()
    sessions.find(session.id, uses=False)
    clock.now += 2 * CLOSED_SECONDS
    sessions.sweep()
    assert session.run is not None and session.folder.exists()


def test_quick_tasks_do_not_wait_for_a_fill(session, may_finish):
    dab(session, 10, 10)
    may_finish.clear()
    session.fill(1, {})
    while session.run.finished == 0:
        session.studio.worker.call(list)
    assert session.studio.worker.call(lambda: "a click") == "a click" and not session.run.offer.done()


def test_the_queue_is_bounded_and_a_cancelled_fill_frees_its_place():
    worker = Worker()
    futures = [worker.enqueue(list) for _ in range(1 + MAX_WAITING)]
    with pytest.raises(ValueError, match="too many"):
        worker.enqueue(list)
    futures[3].cancel()
    assert worker.ahead_of(worker.enqueue(list)) == MAX_WAITING
