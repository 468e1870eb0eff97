"""Run a command, then print its wall time in seconds and its largest process's peak RSS in MB.

This is a separate, small process because Linux counts a parent's memory towards its child's peak.
"""

import resource
import subprocess
import sys
from time import perf_counter

start = perf_counter()
exit_status = subprocess.run(sys.argv[1:]).returncode
seconds = perf_counter() - start
print(f"\n{seconds} {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024}")
sys.exit(exit_status)
