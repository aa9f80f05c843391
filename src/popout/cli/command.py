"""How every command parses its options."""

from typing import Any

from typer.core import TyperCommand, TyperOption


class StrictCommand(TyperCommand):
    """A command that refuses a second value for an option that takes one. Typer would silently keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse `args` as Typer does, after checking that no single-value option is repeated."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option in self.params:
            if isinstance(option, TyperOption) and not (option.multiple or option.is_flag) and given.count(option) > 1:
                ctx.fail(f"{option.opts[0]} takes one value, but is given {given.count(option)} times.")
        return super().parse_args(ctx, args)
