"""docs/architecture.md has diagrams only."""


def follow(page):
    for block in list(page.waiting):
        assert block.language == "text"
        page.not_run(block.text, "a diagram")
