"""Pictures of runs and files: the page of `fluxline watch`, frames, movies and notebooks."""
