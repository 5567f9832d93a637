"""Score object detectors and trackers. docs/api.md describes what is public.

The names listed in `__init__.pyi` are imported on first use, so that a command pays only for what
it runs.
"""

import lazy_loader

from detbench.base.version import VERSION

__version__ = VERSION
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
