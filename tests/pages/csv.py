"""docs/csv.md: a table from a German spreadsheet."""


def follow(page):
    page.save("Mirnov coils", "coils.csv")
    page.run()
    page.python(
        """
series = run["CH"].sel(channel="CH2")
assert series.values.tolist() == [-0.31, -0.29, -0.33] and run["CH"].units == "V"
assert series.time.values.tolist() == [0, 0.0005, 0.001]
assert run["Ip"].sel().values.tolist() == [1204.5, 1206, 1207.5]
"""
    )
