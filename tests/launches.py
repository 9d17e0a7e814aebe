"""Several ranks of one launch, in the test's own process."""

from contextlib import ExitStack, contextmanager

import fluxline


@contextmanager
def ranks_of(target, count, launch="a", **options):
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                fluxline.Writer(target, rank=rank, ranks=count, launch=launch, **options)
            )
            for rank in range(count)
        ]
