"""Between a photo of any size and a model of one size: choosing windows, and turning their fills into pixels."""

from .canvas import Canvas
from .edit import Edit, Intent
from .healing import heal
from .windows import Framing, Window, plan_rounds, plan_single

__all__ = ["Canvas", "Edit", "Framing", "Intent", "Window", "heal", "plan_rounds", "plan_single"]
