"""docs/pipelines.md: a synthetic shot is analysed from the shell and from Python."""

from pathlib import Path

import fluxline
from fluxline.diagnostics.synthetic_kstar import write_shot


def follow(page):
    write_shot(".", seconds=0.1)
    page.replace("shot.toml SOURCE RESULTS", "shot.toml runs/25000/GT other")
    page.replace("analyze SOURCE RESULTS", "analyze runs/25000/GT four --channels 0-3")
    page.run()
    assert Path("summary.png").read_bytes().startswith(b"\x89PNG")
    assert fluxline.open("other")["band_coherence"].shape == (4, 64 * 63 // 2, 1)
    assert fluxline.open("four")["correlation"].shape == (5, 6, 512)

    runs = 'source="runs/25000/GT", results="tried", channels="GT1201-GT1208"'
    for name in "filtered.toml", "triage.toml":
        page.python(f"Pipeline.from_toml({name!r}, {runs}).run()")
        assert len(fluxline.open("tried").steps) == 5
    assert fluxline.open("tried")["skipped"][0]
