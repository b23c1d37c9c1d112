"""Train a PyTorch model while ns-3 carries its updates, on one simulated clock.

What `__init__.pyi` lists is the public interface. The submodules are not.
"""

import lazy_loader

from gradwave.store.versions import installed

# Each name is imported on first use, so that `gradwave --help` loads next to nothing.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = installed("gradwave")
