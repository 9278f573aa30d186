"""What every back end must agree on about a window."""

from typing import NamedTuple

from nonan._ir.graph import Node


class Extent(NamedTuple):
    """The parameter `window` of a node. If anything is in time, the times are its last operand but
    for a `fill`: integers, in the unit of these lengths."""

    #: How far it reaches from its own element; None before for everything so far. With no `after`
    #: it ends at that element, even if later ones have the same time.
    before: int | None
    after: int | None = None
    halflife: float | None = None
    min_count: int = 0
    reaches_in_time: bool = False
    decays_in_time: bool = False
    #: Whether it runs from the end of the axis, as the transpose of another does.
    is_reversed: bool = False

    @classmethod
    def of(cls, node: Node) -> "Extent":
        """A graph that was read from text has a plain tuple."""
        return cls(*node.params["window"])

    @property
    def has_times(self) -> bool:
        return self.reaches_in_time or self.decays_in_time

    def transposed(self) -> "Extent":
        return self._replace(is_reversed=not self.is_reversed)
