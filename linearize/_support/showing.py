"""Notebook display for the classes of the lower layers, which know nothing of drawing."""

import pkgutil

RENDERERS: dict[str, str] = {}  # class name -> "module:function"; the package fills it in


class Shown:
    """Has the method that IPython and other notebooks look for; it imports its renderer on use."""

    def _repr_html_(self) -> str:
        kind = next(base.__name__ for base in type(self).__mro__ if base.__name__ in RENDERERS)
        return pkgutil.resolve_name(RENDERERS[kind])(self)
