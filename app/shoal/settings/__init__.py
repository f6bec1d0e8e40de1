"""Every setting, in groups. `load` reads them from a file, variables and flags."""
