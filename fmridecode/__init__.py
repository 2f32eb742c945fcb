"""Tell from task fMRI what a person was doing.

Names are imported when they are first used, so that `import fmridecode` is instant and only
training loads TensorFlow. `__init__.pyi` lists them.
"""

import lazy_loader

__version__ = "2.0.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
