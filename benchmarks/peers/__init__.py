"""Each kind of work, as bailscope does it and as its peers do."""
