"""One run, from a Hydra config to a folder of results."""
