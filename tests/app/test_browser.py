"""The page in Chromium, from the file that goes in to the file that comes out."""

import re

import numpy as np
import pytest
import torch
from app.driver import APP, PROFILE, write_phone_photo
from PIL import Image, ImageOps
from playwright.sync_api import expect


def pixels(path):
    return np.asarray(ImageOps.exif_transpose(Image.open(path)))


def changed(before, after):
    return (np.atleast_3d(before) != np.atleast_3d(after)).any(axis=2)


def set_options(tab, **options):
    tab.unfold("Sampling options")
    for label, value in options.items():
        tab.set(label.replace("_", " "), value)


@pytest.fixture
def small(tmp_path):
    """200 x 160, with alpha that fades from left to right."""
    image = Image.open(APP / "examples/coffee.jpg").resize((200, 160))
    image.putalpha(Image.linear_gradient("L").rotate(90).resize(image.size))
    image.save(tmp_path / "small.png")
    return tmp_path / "small.png"


def test_a_rotated_12_mp_jpeg_comes_back_upright_and_whole(tab, tmp_path):
    photo = write_phone_photo(tmp_path / "phone.jpg", (3000, 4000))
    set_options(tab, Number_of_fills=1, Seed=3, Prompt="a yellow flower")
    tab.open(photo)
    tab.paint((0.2, 0.2), (0.4, 0.2))
    radius = 20 / tab.canvas.bounding_box()["height"] * 4000  # the brush is 40 screen pixels wide
    tab.page.get_by_label("Prompt").press("Enter")
    expect(tab.fills).to_have_count(1)
    result = Image.open(tab.download(tmp_path))

    assert (result.format, result.size, result.info["icc_profile"]) == ("PNG", (3000, 4000), PROFILE)
    assert (result.getexif().get(0x0112, 1), result.getexif()[0x0110]) == (1, "A phone")
    y, x = np.ogrid[:4000, :3000]
    from_stroke = np.hypot(x - x.clip(600, 1200), y - 800)
    differs = changed(pixels(photo), result)
    assert not differs[from_stroke > radius + 12].any()  # a screen pixel is 9 of the photo's
    assert differs[from_stroke < radius - 12].mean() > 0.95

    tab.page.get_by_label("Format").click()
    tab.page.get_by_role("option", name="JPEG").click()
    jpeg = Image.open(tab.download(tmp_path))
    assert (jpeg.format, jpeg.size, jpeg.info["icc_profile"]) == ("JPEG", (3000, 4000), PROFILE)


def test_choosing_reusing_keeping_and_undoing(tab, small, starter, tmp_path):
    set_options(tab, Number_of_fills=2, Prompt="grass", Guidance="2,5", Avoid="red", Temperature=0.9)
    tab.set("Top-k", 50)
    tab.open(small)
    tab.paint((0.5, 0.5))
    hole = tab.painted()
    tab.fill()
    second = tab.page.locator(".fills button").nth(1)
    seed = int(second.inner_text().split()[-1])
    second.click()
    expect(second).to_have_attribute("aria-pressed", "true")
    chosen = pixels(tab.download(tmp_path))

    options = {"guidance_scale": 2.5, "negative_prompt": "red", "temperature": 0.9, "top_k": 50}
    direct = starter(small, hole, "grass", generator=torch.Generator().manual_seed(seed), **options).images[0]
    assert np.abs(chosen.astype(int) - direct).max() <= 1  # batches of other sizes round differently
    assert np.array_equal(chosen[..., 3], pixels(small)[..., 3])

    handle = tab.page.locator("#slider .icon-wrap").bounding_box()
    after = tab.page.locator("#slider img").last
    expect(after).to_have_attribute("src", re.compile(second.locator("img").get_attribute("src")[-20:]))
    style = after.get_attribute("style")
    tab.drag((handle["x"] + 10, handle["y"] + 10), (handle["x"] - 100, handle["y"] + 10))
    expect(after).not_to_have_attribute("style", style)

    tab.click("Reuse seed")
    expect(tab.page.get_by_label("Seed", exact=True)).to_have_value(str(seed))
    tab.click("Keep and go on")
    expect(tab.fills).to_have_count(0)
    tab.wait_until(lambda: not tab.painted().any())
    assert np.array_equal(pixels(tab.download(tmp_path)), chosen)

    tab.click("Undo edit")
    tab.wait_until(lambda: np.array_equal(tab.painted(), hole))
    assert np.array_equal(pixels(tab.download(tmp_path)), pixels(small))


def test_brush_eraser_and_dropping(tab, small):
    files = tab.page.evaluate_handle(
        """bytes => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "été.png"));
            return transfer;
        }""",
        list(small.read_bytes()),
    )
    tab.page.locator("#editor .stage").dispatch_event("drop", {"dataTransfer": files})
    expect(tab.note).to_have_text("été, 200 x 160 pixels")
    tab.paint((0.1, 0.5), (0.9, 0.5))
    line = tab.painted()
    assert line[80, 20:180].all() and not line[:60].any()
    tab.click("Eraser")
    tab.set("Size", 80)
    tab.paint((0.5, 0.5))
    assert not tab.painted()[80, 88:112].any() and tab.painted()[80, 20:80].all()
    tab.click("Undo stroke")
    tab.click("Clear")
    assert not tab.painted().any()
    tab.click("Undo stroke")
    assert (tab.painted() != line).sum() < 20  # redrawn in one piece, so its soft edge may differ
    tab.click("Brush")
    tab.paint((0.5, 0.1))
    assert tab.painted()[16, 100]


@pytest.mark.parametrize("closes_tab", [False, True])
def test_a_visitor_waits_until_the_one_before_cancels_or_leaves(new_tab, url, small, closes_tab):
    slow, waiting = new_tab(url), new_tab(url)
    set_options(waiting, Number_of_fills=1)
    waiting.open(small)
    waiting.paint((0.5, 0.5))
    slow.click("Example: Remove the rocket")
    expect(slow.page.get_by_label("Prompt")).to_have_value("a blue evening sky")
    slow.wait_until(lambda: np.array_equal(slow.painted(), pixels(APP / "examples/rocket.png") > 0))
    slow.unfold("Extend the canvas")
    slow.set("Percent of the photo", 50)
    slow.click("Extend")
    expect(slow.note).to_contain_text("1280 x 427")
    set_options(slow, Number_of_fills=8)
    slow.click("Fill")
    bar = slow.page.locator("progress")
    expect(bar).to_be_visible()
    waiting.click("Fill")
    expect(waiting.page.locator("#slider")).to_contain_text("queue")
    slow.page.close() if closes_tab else slow.click("Cancel")
    expect(waiting.fills).to_have_count(1)  # long before the other's fills could have finished
    assert closes_tab or (bar.count(), slow.fills.count(), slow.toasts.count()) == (0, 0, 0)


def test_errors_are_plain_words(tab, small, tmp_path):
    def says(text):
        expect(tab.toasts.last).to_contain_text(text)
        assert str(tmp_path.parent) not in tab.toasts.last.inner_text()

    tab.click("Fill")
    says("Open a photo first.")
    (tmp_path / "<b>notes.jpg").write_text("not a photo")
    tab.upload(tmp_path / "<b>notes.jpg")
    says("“<b>notes.jpg” is not a readable image")
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(201 * 2**20)
    tab.upload(tmp_path / "huge.jpg")
    says("The limit for a photo is 200 MB.")
    tab.page.reload()
    tab.open(small)
    tab.click("Fill")
    says("Paint over what should be replaced first.")
    tab.page.get_by_label("Format").click()
    tab.page.get_by_role("option", name="JPEG").click()
    tab.click("Download at full size")
    says("JPEG would lose the photo's transparency")


def test_visitors_are_apart_and_their_files_go(new_tab, url, small, server_files, tmp_path):
    def files():
        return {path for path in server_files.glob("nuwa-lip-*/**/*") if path.is_file()}

    owner, other = new_tab(url), new_tab(url)
    owner.wait_until(lambda: not files())  # those of earlier tests' tabs
    owner.open(small)
    (preview,) = files()  # and no upload
    other.click("Fill")
    expect(other.toasts).to_contain_text("Open a photo first.")
    other.click("Example: Put a flower in the cup")
    expect(other.note).to_contain_text("coffee")
    assert np.array_equal(pixels(other.download(tmp_path)), pixels(APP / "examples/coffee.jpg"))
    assert np.array_equal(pixels(owner.download(tmp_path)), pixels(small))
    assert preview.parent.name not in other.page.content() + other.page.request.get(f"{url}config").text()
    owner.page.close()
    other.wait_until(lambda: not preview.parent.exists())
    assert files()


def test_two_models_extend_a_photo_side_by_side_as_a_space(new_tab, space_url, small, tmp_path):
    tab = new_tab(space_url)
    set_options(tab, Number_of_fills=1, Diffusion_steps=2, Seed=0, Prompt="far too long " * 20)
    tab.open(small)
    tab.unfold("Extend the canvas")
    tab.page.get_by_label("Right").uncheck()
    tab.set("Percent of the photo", 10)
    tab.click("Extend")
    expect(tab.note).to_contain_text("220 x 160")
    tab.fill()
    expect(tab.page.locator(".models h4")).to_have_text(["tiny", "diffusion"])
    expect(tab.toasts).to_contain_text("Cut:")
    left, right = (image.bounding_box() for image in tab.fills.all())
    assert left["y"] == right["y"] and left["x"] < right["x"]

    edges = []
    for button in tab.page.locator(".fills button").all():
        button.click()
        expect(button).to_have_attribute("aria-pressed", "true")
        result = pixels(tab.download(tmp_path))
        assert np.array_equal(result[:, 20:], pixels(small))
        assert result[:, :20, :3].std() > 1
        edges.append(result[:, :20])
    assert changed(*edges).mean() > 0.9
