"""Fine-tuning for one subject, from a few photos and a phrase.

`cut_outs` finds it in each photo, `scenes` puts it on other backgrounds, and `task` learns from those.
"""

from .task import SubjectTask

__all__ = ["SubjectTask"]
