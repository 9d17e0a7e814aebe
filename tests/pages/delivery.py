"""docs/delivery.md: a spool that was left while the hub was away is drained and verified."""

import fluxline


def follow(page):
    page.not_run("cannot reach the hub", "a sample of what a writer prints")
    page.not_run("ssh -N", "needs an SSH server")
    with page.serve():
        pass
    with fluxline.Writer(f"{page.url}/gtc/run42", spool="scratch/spool") as out:
        out.put("x", 7)
        out.end_step()
        out.close(timeout=0)
    page.serve()
    page.run()
    run = fluxline.open(f"{page.url}/gtc/run42")
    assert run.state == "closed" and run["x"][:].tolist() == [7]
