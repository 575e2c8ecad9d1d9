"""Where a cluster is and who we are to it: kubeconfigs, credentials, plug-ins and TLS."""
