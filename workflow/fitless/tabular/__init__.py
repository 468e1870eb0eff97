"""Model selection for a user's table. A file passes through the modules in this order:

1. `config` turns `table=` and `target=` into a study, whose data source is `source.Table`.
2. `reader` parses the file (`limits`, then `delimited` or `workbook`, then `total_rows`) into a
   `cells.RawTable` of strings.
3. `type_inference` assigns each column a type (`number_parsing`, `outliers`, `dates`), and records
   its decisions in a `metadata.TableMetadata`.
4. `splits` groups the rows (`duplicates`, `time_series`), splits them, encodes each split
   (`encoding`) and checks for target `leakage`.
5. The general pipeline trains the networks, and `baselines` fits a constant and a linear model.
6. `comparison` selects one of these three model families, and `model_export` saves it as model.nc.
7. `report` presents the result (`recommendation`, `file_summary`), as does `terminal`.
8. `predict` reads a new file with `reader`, and applies the encoders and models in model.nc.
"""
