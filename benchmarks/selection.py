"""Measure the selector against COCO's object masks, and against transformers' own example for SAM 2.

That example needs torchvision. `--sheet` skips the measuring, and draws the results of clicking and removing.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image, ImageDraw
from scipy import ndimage

from nuwa_lip_diffusers import Selector
from nuwa_lip_diffusers.pipeline.loading import load_pipeline
from nuwa_lip_diffusers.selection.selector import SEGMENTER

TARGET_IOU_GAP = 0.02
SMALLEST_AREA = 32**2  # COCO calls anything less "small"
OBJECTS_A_PHOTO = 3
ABSENT_KINDS_A_PHOTO = 3
CELL = (300, 225)


def read_cases(annotations, folder, count):
    """Yield each photo that has an object of some size, with all of its annotations, largest first."""
    coco = json.loads(annotations.read_text())
    kinds, by_photo = {kind["id"]: kind["name"] for kind in coco["categories"]}, defaultdict(list)
    for found in sorted(coco["annotations"], key=lambda found: -found["area"]):
        by_photo[found["image_id"]].append(found | {"kind": kinds[found["category_id"]]})
    usable = [entry for entry in coco["images"] if sizeable(by_photo[entry["id"]])]
    for entry in usable[:count]:
        yield Image.open(folder / entry["file_name"]).convert("RGB"), by_photo[entry["id"]], list(kinds.values())


def sizeable(objects):
    return [found for found in objects if not found["iscrowd"] and found["area"] >= SMALLEST_AREA]


def true_mask(objects, size):
    mask = Image.new("1", size)
    for polygon in (polygon for found in objects if not found["iscrowd"] for polygon in found["segmentation"]):
        ImageDraw.Draw(mask).polygon(polygon, fill=1)
    return np.array(mask)


def middle(mask):
    """Where a person would click: (x, y), furthest from the edge."""
    depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    return np.unravel_index(depth.argmax(), depth.shape)[::-1]


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def or_empty(selector, photo, *text, **asked):
    try:
        return selector(photo, *text, **asked)
    except ValueError:
        return np.zeros(photo.size[::-1], bool)


def example_masks():
    """The model card's example for boxes. Of its three masks, the one that the model scores best is taken."""
    model = transformers.Sam2Model.from_pretrained(SEGMENTER)
    processor = transformers.Sam2Processor.from_pretrained(SEGMENTER)

    @torch.no_grad()
    def masks(image, boxes):
        inputs = processor(images=image, input_boxes=[boxes], return_tensors="pt")
        outputs = model(**inputs)
        candidates = processor.post_process_masks(outputs.pred_masks, inputs["original_sizes"])[0]
        return candidates[range(len(boxes)), outputs.iou_scores[0].argmax(dim=1)].numpy()

    return masks


def score_object(selector, photo, truth, box, scores):
    tight, grown = (or_empty(selector, photo, box=box, grow=grow) for grow in (False, True))
    scores["IoU of a box"].append(iou(tight, truth))
    scores["Share of the object that a box covers, tight"].append(tight[truth].mean())
    scores["Share of the object that a box covers, grown"].append(grown[truth].mean())
    clicks, mask = {"points": [], "exclude": []}, np.zeros_like(truth)
    for count in (1, 2, 3):  # each in the middle of the larger error
        missed, extra = truth & ~mask, mask & ~truth
        kind, error = ("points", missed) if missed.sum() >= extra.sum() else ("exclude", extra)
        if iou(mask, truth) < 0.8:  # by then a person would stop
            clicks[kind].append(middle(error))
        mask = or_empty(selector, photo, **clicks, grow=False)
        scores[f"IoU of up to {count} clicks"].append(iou(mask, truth))


def score_phrases(selector, photo, objects, absent, scores):
    kind = sizeable(objects)[0]["kind"]
    mask = or_empty(selector, photo, f"the {kind}", grow=False)
    scores["Phrases for the largest object that match"].append(mask.any())
    if mask.any():
        truth = true_mask([found for found in objects if found["kind"] == kind], photo.size)
        scores["IoU of those with all objects of the kind"].append(iou(mask, truth))
    for kind in absent:
        scores["Phrases for an absent kind that match"].append(or_empty(selector, photo, f"the {kind}").any())


def measure(selector, cases):
    reference, scores, random = example_masks(), defaultdict(list), np.random.default_rng(0)
    for image, objects, kinds in cases:
        photo, chosen = selector.prepare(image), sizeable(objects)[:OBJECTS_A_PHOTO]
        boxes = [[x, y, x + width, y + height] for x, y, width, height in (found["bbox"] for found in chosen)]
        for found, box, example in zip(chosen, boxes, reference(image, boxes), strict=True):
            truth = true_mask([found], image.size)
            scores["IoU of a box in transformers' example"].append(iou(example, truth))
            score_object(selector, photo, truth, box, scores)
        absent = sorted(set(kinds) - {found["kind"] for found in objects})
        score_phrases(selector, photo, objects, random.choice(absent, ABSENT_KINDS_A_PHOTO, replace=False), scores)
    for name, values in scores.items():
        print(f"{name:48} {np.mean(values):.3f}  (n = {len(values)})")
    gap = np.mean(scores["IoU of a box in transformers' example"]) - np.mean(scores["IoU of a box"])
    print("Target met." if gap <= TARGET_IOU_GAP else "Target MISSED.")
    return gap <= TARGET_IOU_GAP


def draw_sheet(selector, cases, path):
    """For each photo's largest object under a fifth of it: one click and its selection, beside the removal."""
    pipe, cells = load_pipeline(), []
    pipe.set_progress_bar_config(disable=True)
    for image, objects, _ in cases:
        for found in [found for found in sizeable(objects) if found["area"] < image.width * image.height / 5][:1]:
            point = middle(true_mask([found], image.size))
            mask = selector(image, points=[point])
            marked = image.copy()
            marked.paste("magenta", mask=Image.fromarray(mask * np.uint8(128)))
            ImageDraw.Draw(marked).circle(point, 7, "white", "black")
            cells += [marked, pipe(image, mask, generator=torch.Generator().manual_seed(0)).images[0]]
    sheet = Image.new("RGB", (6 * CELL[0], -(-len(cells) // 6) * CELL[1]))
    for index, cell in enumerate(cells):
        cell.thumbnail(CELL)
        sheet.paste(cell, (index % 6 * CELL[0], index // 6 * CELL[1]))
    sheet.save(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("annotations", type=Path, help="such as instances_val2017.json")
    parser.add_argument("photos", type=Path, help="the folder of its photos")
    parser.add_argument("--count", type=int, default=32, help="how many photos (default: 32)")
    parser.add_argument("--sheet", type=Path, help="a picture to write")
    arguments = parser.parse_args()
    cases = read_cases(arguments.annotations, arguments.photos, arguments.count)
    if arguments.sheet:
        return draw_sheet(Selector(), cases, arguments.sheet)
    return 0 if measure(Selector(), cases) else 1


if __name__ == "__main__":
    raise SystemExit(main())
