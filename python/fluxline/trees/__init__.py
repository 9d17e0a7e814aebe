"""Trees of groups and datasets: HDF5 files and MDSplus trees, local or served by a hub."""
