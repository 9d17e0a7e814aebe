"""`fluxline agent`."""


def agent() -> None:
    """Deliver for all the ranks of this node."""
