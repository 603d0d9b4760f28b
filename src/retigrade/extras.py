"""Name the install line when an optional part is missing."""

from importlib.util import find_spec

from retigrade.errors import RetigradeError


def require_extra(extra: str, *modules: str) -> None:
    """Raise RetigradeError, with the line that installs `extra`, if any of `modules` is missing."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise RetigradeError(
            f"this needs the '{extra}' extra ({', '.join(missing)} not installed). "
            f"In Retigrade's folder, run: pip install '.[{extra}]'"
        )
