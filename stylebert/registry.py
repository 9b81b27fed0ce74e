"""Named parts that users can add to, and the loading of the modules in which they do."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from stylebert.errors import InputError

LOADED_PLUGINS: list[str] = []  # for worker processes to load too


class Registry[Part](dict[str, Part]):
    """Asking for a name that it lacks is the user's mistake, and is reported as one."""

    def __init__(self, kind: str, also: str | None = None) -> None:
        """`also` is a name that is valid without being a part."""
        super().__init__()
        self.kind, self.also = kind, also

    def __missing__(self, name: str) -> Part:
        names = ", ".join(filter(None, [self.also, *self]))
        raise InputError(
            f"Unknown {self.kind} {name!r}. Choose from {names}, or load the module that adds it (--plugin)."
        )

    def register(self, name: str) -> Callable[[Part], Part]:
        def add(part: Part) -> Part:
            self[name] = part
            return part

        return add


def load_plugin(plugin: str | Path) -> None:
    """Runs your own module, given as a .py file or by its import name, so that what it registers can be used.

    Only a flag or this call loads code. No recipe, model folder or data file can.
    """
    if (path := Path(plugin)).suffix != ".py":
        try:
            import_module(name := str(plugin))
        except (ModuleNotFoundError, ValueError, TypeError) as error:
            raise InputError(f"--plugin {plugin}: {error}. Give a .py file or an installed module.") from None
    elif not path.is_file():
        raise InputError(f"--plugin {plugin}: no such file. Check the path.")
    elif (name := str(path.resolve())) not in LOADED_PLUGINS:
        spec = spec_from_file_location(f"stylebert_plugin_{len(LOADED_PLUGINS)}_{path.stem}", name)
        assert spec is not None and spec.loader is not None
        sys.modules[spec.name] = module = module_from_spec(spec)
        spec.loader.exec_module(module)
    if name not in LOADED_PLUGINS:
        LOADED_PLUGINS.append(name)
