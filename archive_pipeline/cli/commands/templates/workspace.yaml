# Where Dagster's webserver and daemon find the jobs. To join a deployment that you already have,
# add this entry to its workspace.yaml, with executable_path naming the Python that has archive-pipeline.

load_from:
  - python_module:
      module_name: archive_pipeline.defs.definitions
      location_name: archive_pipeline
