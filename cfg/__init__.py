"""Model YAML files, installed as `remotedet.model_yaml`."""
