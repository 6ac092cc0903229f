"""Hold the reports of `nuwa-lip evaluate --retouching` and `--insertion` against the targets for picture quality."""

import argparse
import json
from pathlib import Path

# A metric of the model, the peer whose own it is divided by if any, and the least and the most that it may be.
TARGETS = {
    "retouching": [
        ("detail_right", None, 85, 100),
        ("lpips", "G'MIC", 0, 0.95),
        ("plain_within", None, 100, 100),
        ("plain_error", "Telea (OpenCV)", 0, 1),
    ],
    "insertion": [("named_by_clip", None, 85, 100), ("invented_by_clip", None, 0, 5), ("invented_by_detr", None, 0, 5)],
}


def check(report: dict) -> bool:
    metrics, met = {result["name"]: result["metrics"] for result in report["results"]}, True
    ours = report["results"][1]["metrics"]
    for name, peer, least, most in TARGETS[report["data"]["mode"]]:
        label = f"{name} / {peer}'s" if peer else name
        if ours[name] is None or (peer and peer not in metrics):
            print(f"{label}: NOT MEASURED")
            met = False
            continue
        value = ours[name]["value"] / (metrics[peer][name]["value"] if peer else 1)
        print(f"{label}: {value:.3g}, wanted {least} to {most}: {'met' if least <= value <= most else 'SHORT'}")
        met &= least <= value <= most
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path, metavar="REPORT")
    verdicts = [check(json.loads((folder / "metrics.json").read_bytes())) for folder in parser.parse_args().reports]
    raise SystemExit(0 if all(verdicts) else 1)
