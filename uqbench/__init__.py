"""When should a vision model be trusted, and which method tells you best?

`__init__.pyi` lists the whole public API. Its names load on first use, so this import is cheap.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
