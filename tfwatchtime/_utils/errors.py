"""The errors for invalid input."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Option:
    """A reference to an option in an error message, which Python and the command line write differently.

    `class_name` is the class that takes the keyword, if the call itself does not.

    >>> error = InputError("Pass ", Option("watch_time"), " and ", Option("unit", "ms"), ".")
    >>> print(error, error.for_command_line())
    Pass watch_time= and unit='ms'. Pass --watch-time and --unit ms.
    """

    keyword: str
    value: str | bool | None = None
    class_name: str | None = None

    def __str__(self) -> str:
        if self.class_name:
            return f"{self.class_name}({self.keyword}={repr(self.value) if self.value else '...'})"
        return f"{self.keyword}={'' if self.value is None else repr(self.value)}"

    def format_flag(self) -> str:
        """Returns the option as it is written on the command line."""
        prefix = "--no-" if self.value is False else "--"
        flag = prefix + self.keyword.replace("_", "-")
        return f"{flag} {self.value}" if isinstance(self.value, str) else flag


class InputError(ValueError):
    """Raised for data or an option that cannot be used. The message names the cause, on one line.

    Args:
        *parts: the message's fragments, which are concatenated: plain text, and the options that it names.
    """

    def __init__(self, *parts: str | Option) -> None:
        super().__init__("".join(map(str, parts)))
        self.parts = parts

    def for_command_line(self) -> str:
        """Returns the message as the `tfwatchtime` command prints it.

        Returns:
            The same text with options written as flags: for example, `--watch-time` instead of `watch_time=`.
        """
        return "".join(part.format_flag() if isinstance(part, Option) else str(part) for part in self.parts)


class CorruptVersionError(InputError):
    """Raised if a version's files cannot be read."""
