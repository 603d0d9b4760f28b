"""Refuse an option that takes one value and is given two, of which the last would silently win."""

from typing import Any

from typer.core import TyperCommand

from retigrade.errors import RetigradeError


class OnceEach(TyperCommand):
    """Pass it to `app.command` as `cls`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Raises RetigradeError for a repeated option."""
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for option in given:
            if given.count(option) > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise RetigradeError(f"{option.opts[0]} is given more than once, but takes one value")
        return super().parse_args(ctx, args)
