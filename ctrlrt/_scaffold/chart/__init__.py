"""A Helm chart, made from the same documents as the plain manifests."""
