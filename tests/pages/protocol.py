"""docs/protocol.md shows one line of a reply."""


def follow(page):
    page.not_run('"acknowledged"', "a sample of what a hub sends")
