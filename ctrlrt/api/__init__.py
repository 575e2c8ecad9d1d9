"""Models of Kubernetes' built-in kinds, under the names of their Go packages: `ctrlrt.api.apps.v1.Deployment`."""
