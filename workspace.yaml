load_from:
  - python_module:
      module_name: archive_pipeline.defs.definitions
      location_name: archive_pipeline
