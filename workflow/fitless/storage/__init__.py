"""Files that pass between jobs: the netCDF format, and atomic writes."""
