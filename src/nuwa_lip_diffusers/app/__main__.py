"""`nuwa-lip app` as a script. Copied to a Hugging Face Space as app.py, it runs there unchanged."""

import os
import shlex
import sys

from nuwa_lip_diffusers.cli import main  # not relative: the copy is outside the package

if __name__ == "__main__":
    sys.exit(main(["app", *shlex.split(os.environ.get("NUWA_LIP_APP_OPTIONS", "")), *sys.argv[1:]]))
