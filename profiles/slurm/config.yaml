# snakemake --profile profiles/slurm; see docs/cluster.md.
# Training jobs and jobs on a user's data are submitted, with estimated memory and time requests.
executor: slurm
jobs: 100
local-cores: 2
latency-wait: 60
retries: 1 # with twice the memory and time
# default-resources:
#   slurm_account: my-account
#   slurm_partition: my-partition
