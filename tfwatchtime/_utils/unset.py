"""The default of a keyword that keeps its previous value when it is omitted."""


class Unset:
    """A sentinel type. None cannot be the default, because it is a valid value of some of these keywords."""

    def __repr__(self) -> str:
        return "<unset>"
