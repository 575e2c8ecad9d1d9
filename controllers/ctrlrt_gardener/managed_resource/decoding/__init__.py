"""From the bytes of a Secret to manifests, with the meaning that Go gives them. No I/O."""
