"""The page in Chromium, from the file that goes in to the file that comes out."""

import re
import shutil

import numpy as np
import pytest
import torch
from app.driver import APP, PROFILE, changed, free_port, pixels, running, write_phone_photo
from PIL import Image
from playwright.sync_api import expect
from tiny_stable_diffusion import tiny_stable_diffusion

pytestmark = pytest.mark.slow

CUP, SPOON, SAUCER, TABLE = (290, 60), (360, 285), (150, 290), (550, 330)  # in the coffee example


def test_a_rotated_12_mp_jpeg_comes_back_upright_and_whole(tab, tmp_path):
    photo = write_phone_photo(tmp_path / "phone.jpg", (3000, 4000))
    tab.set(Number_of_fills=1, Size=20)
    tab.open(photo)
    tab.paint((600, 800), (800, 800))
    radius = 10 / tab.stage.bounding_box()["height"] * 4000
    tab.fill()
    path = tab.download(tmp_path)
    result = Image.open(path)

    assert (path.name, result.size, result.info["icc_profile"]) == ("phone-filled.png", (3000, 4000), PROFILE)
    assert (result.getexif().get(0x0112, 1), result.getexif()[0x0110]) == (1, "A phone")
    y, x = np.ogrid[:4000, :3000]
    from_stroke = np.hypot(x - x.clip(600, 800), y - 800)
    differs = changed(pixels(photo), result)
    assert not differs[from_stroke > radius + 8].any()  # a screen pixel is 6 of the photo's
    assert differs[from_stroke < radius - 8].mean() > 0.95

    tab.set(Format="JPEG")
    jpeg = Image.open(tab.download(tmp_path))
    assert (jpeg.format, jpeg.size, jpeg.info["icc_profile"]) == ("JPEG", (3000, 4000), PROFILE)


def test_a_wire_on_24_mp_is_seen_and_painted_to_the_pixel(tab, tmp_path):
    photo = np.full((4000, 6000, 3), 200, np.uint8)
    photo[2501, 4190:4211] = (255, 0, 0)
    Image.fromarray(photo).save(tmp_path / "wire.bmp")
    tab.set(Number_of_fills=1, Size=8)
    tab.open(tmp_path / "wire.bmp")
    x, y = map(round, tab.on_screen((4200, 2501)))
    tab.page.mouse.move(x, y)
    tab.page.mouse.wheel(0, -1800)
    expect(tab.page.locator("#zoom")).to_have_text(re.compile(r"^\d{4}%"))
    tab.page.keyboard.down("Space")
    tab.drag((x, y), (x - 200, y - 100))
    tab.page.keyboard.up("Space")
    tab.settle()

    # Aim as a person would: at what is drawn.
    red = (255, 0, 0, 255)
    rows = [row for row in range(y - 180, y - 20, 2) if tab.colour_at((x - 200, row)) == red]
    columns = [column for column in range(x - 400, x, 4) if tab.colour_at((column, rows[2])) == red]
    tab.use("Brush")
    tab.drag((columns[0] + 2, rows[2]), (columns[-1] - 2, rows[2]))
    tab.fill()
    tab.set(Format="TIFF")
    assert np.array_equal(changed(photo, pixels(tab.download(tmp_path))), photo[..., 1] == 0)
    assert tab.colour_at((x - 200, rows[2])) != red


def test_clicks_and_boxes_select_and_the_brush_refines(editing, tmp_path):
    tab, photo = editing, APP / "examples/coffee.jpg"
    tab.open(photo)
    tab.drag(tab.on_screen((170, 15)), tab.on_screen((412, 310)))
    assert tab.shows_marked(CUP, SAUCER, TABLE) == [True, False, False]
    tab.click("Clear")
    tab.point(SPOON)
    assert tab.shows_marked(CUP, SPOON, TABLE) == [False, True, False]
    tab.point(CUP)
    assert tab.shows_marked(CUP, SPOON, TABLE) == [True, True, False]
    tab.point(CUP, button="right")
    assert tab.shows_marked(CUP, SPOON) == [False, True]
    tab.paint(TABLE)
    tab.fill()
    differs = changed(pixels(photo), pixels(tab.download(tmp_path)))
    assert [differs[y, x] for x, y in (CUP, SPOON, SAUCER, TABLE)] == [False, True, False, True]

    tab.click("Undo")
    tab.click("Clear")
    tab.set(Select_by_words="<i>a giraffe")
    tab.click("Find")
    expect(tab.notice).to_contain_text("Nothing in the photo matches “<i>a giraffe”")
    tab.set(Select_by_words="the spoon")
    tab.click("Find")
    assert tab.shows_marked(CUP, SPOON, TABLE) == [False, True, False]


def test_options_reach_the_pipeline_and_a_chosen_fill_can_be_compared(editing, small, tiny, tmp_path):
    tab = editing
    tab.set(Number_of_fills=2, Guidance="2,5", Avoid="red", Temperature=0.9, Top_k=50, Strength=0.8, Size=100)
    tab.paint((100, 80))
    tab.fill("grass")
    second = tab.fills.nth(1)
    seed = int(second.inner_text().split()[-1])
    second.click()
    expect(second).to_have_attribute("aria-pressed", "true")
    chosen = pixels(tab.download(tmp_path))

    y, x = np.ogrid[:160, :200]
    width = round(100 / (tab.stage.bounding_box()["height"] / 160))
    options = {"guidance_scale": 2.5, "negative_prompt": "red", "temperature": 0.9, "top_k": 50, "strength": 0.8}
    hole, generator = np.hypot(x - 100, y - 80) <= width / 2, torch.Generator().manual_seed(seed)
    direct = tiny(small, hole, "grass", generator=generator, **options).images[0]
    assert np.abs(chosen.astype(int) - direct).max() <= 1  # batches of other sizes round differently

    tab.settle()
    assert tab.colour_at(tab.on_screen((100, 80)))[:3] == tuple(chosen[80, 100])
    tab.page.get_by_label("Compare").press("End")
    tab.settle()
    assert tab.colour_at(tab.on_screen((100, 80)))[:3] == tuple(pixels(small)[80, 100])
    tab.click("Reuse seed")
    expect(tab.page.get_by_label("Seed", exact=True)).to_have_value(str(seed))


def test_dropping_erasing_and_keys(tab, small):
    files = tab.page.evaluate_handle(
        """bytes => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "<b>été.png"));
            return transfer;
        }""",
        list(small.read_bytes()),
    )
    tab.page.locator("#welcome").dispatch_event("drop", {"dataTransfer": files})
    expect(tab.note).to_have_text("<b>été, 200 x 160 pixels")
    places = (40, 80), (100, 80), (100, 40)
    tab.paint((20, 80), (180, 80))
    assert tab.shows_marked(*places) == [True, True, False]
    tab.page.keyboard.press("e")
    tab.point((100, 80))
    assert tab.shows_marked(*places) == [True, False, False]
    tab.page.keyboard.press("Control+z")
    assert tab.shows_marked(*places) == [True, True, False]
    tab.page.keyboard.press("Control+Shift+z")
    assert tab.shows_marked(*places) == [True, False, False]
    tab.page.keyboard.press("1")
    expect(tab.page.locator("#zoom")).to_have_text("100%")


def test_errors_are_plain_words(tab, small, tmp_path):
    (tmp_path / "<b>notes.jpg").write_text("not a photo")
    tab.upload(tmp_path / "<b>notes.jpg")
    expect(tab.notice).to_contain_text("“<b>notes.jpg” is not a readable image")
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(201 * 2**20)
    tab.upload(tmp_path / "huge.jpg")
    expect(tab.notice).to_have_text("The limit for a photo is 200 MB.")
    Image.new("RGBA", (20, 20)).save(small)
    tab.open(small)
    tab.click("Remove")
    expect(tab.notice).to_have_text("Select or paint what should be replaced first.")
    tab.set(Format="JPEG")
    tab.click("Download at full size")
    expect(tab.notice).to_contain_text("Cannot write small.jpg: JPEG would lose the photo's transparency")


def test_on_a_phone_fingers_zoom_and_progress_stays_in_view(new_tab, url, small, may_finish):
    tab = new_tab(url, width=390, height=760, has_touch=True, is_mobile=True)
    tab.set(Number_of_fills=1, What_to_insert="far too long " * 100)
    tab.open(small)
    tab.use("Brush")
    zoom, (x, y) = int(tab.page.locator("#zoom").text_content()[:-1]), tab.on_screen((100, 80))
    fingers = tab.context.new_cdp_session(tab.page)
    for kind, reaches in [("touchStart", [30]), ("touchStart", [30, -30]), ("touchMove", [60, -60]), ("touchEnd", [])]:
        touches = [{"id": index, "x": x + reach, "y": y} for index, reach in enumerate(reaches)]
        fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})
    tab.wait_until(lambda: abs(int(tab.page.locator("#zoom").text_content()[:-1]) - 2 * zoom) <= 2)
    expect(tab.button("Undo")).to_be_disabled()  # the first finger left no stroke

    tab.page.touchscreen.tap(x, y)
    may_finish.clear()
    tab.click("Insert")
    expect(tab.page.locator("progress")).to_have_attribute("value", "0.25")
    for element in (tab.page.locator("progress"), tab.button("Insert"), tab.stage):
        expect(element).to_be_in_viewport(ratio=0.99)
    may_finish.set()
    expect(tab.notice).to_contain_text("Cut:")
    assert tab.notice.bounding_box()["height"] < 76
    expect(tab.fills).to_be_in_viewport()
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 390


def test_two_models_extend_a_photo_side_by_side_as_a_space(new_tab, tiny_folder, letter_tokenizer, small, tmp_path):
    """Started as a Space starts it: a copied app.py, set up by the environment alone."""
    tiny_stable_diffusion(letter_tokenizer).save_pretrained(tmp_path / "diffusion")
    options, port = f"--model '{tiny_folder}' --model '{tmp_path / 'diffusion'}'", str(free_port())
    script = shutil.copy(APP / "__main__.py", tmp_path / "app.py")
    with running([script], tmp_path, NUWA_LIP_APP_OPTIONS=options, GRADIO_SERVER_PORT=port) as url:
        assert url == f"http://127.0.0.1:{port}/"
        tab = new_tab(url)
        tab.set(Number_of_fills=1, Diffusion_steps=2, Seed=0, Percent=10)
        tab.open(small)
        tab.page.get_by_label("Right").uncheck()
        tab.click("Extend")
        expect(tab.note).to_contain_text("220 x 160")
        tab.fill()
        expect(tab.page.locator("#fills h2")).to_have_text(["tiny", "diffusion"])
        left, right = (button.bounding_box() for button in tab.fills.all())
        assert left["y"] == right["y"] and left["x"] < right["x"]

        edges = []
        for button in tab.fills.all():
            button.click()
            result = pixels(tab.download(tmp_path))
            assert np.array_equal(result[:, 20:], pixels(small))
            assert result[:, :20].std() > 1
            edges.append(result[:, :20])
        assert changed(*edges).mean() > 0.9
        assert list(tmp_path.glob("nuwa-lip-*"))
    assert not list(tmp_path.glob("nuwa-lip-*"))
