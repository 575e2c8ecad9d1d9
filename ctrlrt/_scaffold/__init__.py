"""Generators of source and manifests: models from schemas, installation manifests, new projects."""
