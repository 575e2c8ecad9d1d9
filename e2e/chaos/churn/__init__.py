"""The suite in which member clusters, namespaces and sharded replicas come and go."""
