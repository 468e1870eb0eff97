# For `snakemake --sdm conda` and `conda env create`. The versions are in requirements.txt.
name: fitless
channels:
  - conda-forge
dependencies:
  - python=3.15
  - pip
  - pip:
      - -r requirements.txt
      - --editable .. # for Snakemake's logger plugin and fitless-predict; jobs need neither
