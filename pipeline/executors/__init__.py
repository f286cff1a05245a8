"""Where the work is done: in this process, on Dask workers, or in Slurm jobs."""
