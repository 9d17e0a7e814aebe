"""docs/idl.md: the routines in the package, under GDL, on a run and an MDSplus shot."""

from contextlib import closing

import numpy as np

import fluxline
from mds_shots import make_experiment, serving, standin_site
from native import packaged, run_idl


def follow(page):
    packaged()
    site = page.enter_context(closing(standin_site()))
    hub = page.enter_context(serving(site, page.folder))
    page.setenv("FLUXLINE_INVITE", str(hub.invite))
    page.replace(
        "https://home:7433/mds/lab/magnetics/31415", f"{hub.trees}/{make_experiment(site)}"
    )
    page.replace("https://home:7433", hub.url)
    with fluxline.Writer(hub.root / "sim/run42") as out:
        out.put("phi", np.ones((2, 3)), attrs={"gain": 7})
        out.end_step()

    page.run(until="fluxline_read")
    routines = page.sh('echo "$IDL_PATH"').partition(":")[0]
    report = "print, n_elements(y), info.n_dimensions, long(total(phi)), attributes['gain']"
    printed = run_idl(page.take("fluxline_read") + report, [routines], page.folder)
    assert printed == ["phi", "1001 3 6 7"]
