"""docs/python.md, whose examples assert their own results."""


def follow(page):
    page.save('buffer = "2 GB"', "options.toml")
    page.run()
    page.sh("""FLUXLINE_CONFIG=options.toml python -c 'import fluxline; fluxline.Writer("a")'""")
