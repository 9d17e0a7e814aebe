"""Asks a hub several things at once, since each costs round trips over a long link."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

Answer = TypeVar("Answer")

_AT_ONCE = 8


def ask(question: Callable[[], Answer]) -> Callable[[], Answer]:
    """Returns what waits for the answer. A pool's thread would hold up the exit after Ctrl-C."""
    answer: Future[Answer] = Future()

    def work() -> None:
        try:
            answer.set_result(question())
        except Exception as error:
            answer.set_exception(error)

    Thread(target=work, daemon=True).start()
    return answer.result


def ask_all(questions: Iterable[Callable[[], Answer]]) -> Iterator[Answer]:
    """The answers, in order."""
    waiting: deque[Callable[[], Answer]] = deque()
    for question in questions:
        waiting.append(ask(question))
        if len(waiting) == _AT_ONCE:
            yield waiting.popleft()()
    while waiting:
        yield waiting.popleft()()
