"""Data YAML files, installed as `remotedet.data_yaml`."""
