"""Plots a simulation's plasma current over the one that was measured.

python overlay.py https://home:7433/sim/run42 https://home:7433/mds/lab/magnetics/31415 out.png
"""

import sys

import matplotlib.pyplot as plt

import fluxline

simulation, shot, picture = sys.argv[1:]

simulated = fluxline.open(simulation)["ip"].sel()
span = slice(float(simulated.time[0]), float(simulated.time[-1]))
# Only the samples in the simulated span leave the hub.
measured = fluxline.open(shot)["\\ip"].sel(time=span)

plt.plot(measured.time, measured, label="measured")
plt.plot(simulated.time, simulated, "o", label="simulated")
plt.xlabel(f"time ({measured.time.units})")
plt.ylabel(f"plasma current ({measured.units})")
plt.legend()
plt.savefig(picture)

gap = abs(measured.interp(time=simulated.time) - simulated).max()
print(f"{measured.size} samples, largest difference {gap:.0f} {measured.units}")
