"""The federation on NVIDIA FLARE's job system.

FLARE runs a lasting process for the server and for each site, and one more on each side for every job. `controller`
and `executor` are the job. `serve` and `join` host the lasting processes themselves, through `engine`.
"""
