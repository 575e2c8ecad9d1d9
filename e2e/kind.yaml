# A cluster in which nothing but the scenarios and the manager changes a workload, as on the local control plane.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
networking:
  disableDefaultCNI: true  # The node never gets ready, so the scenarios' Pods never start.
# kind applies the patch whose version it uses for this Kubernetes release.
kubeadmConfigPatches:
  - |
    apiVersion: kubeadm.k8s.io/v1beta3
    kind: ClusterConfiguration
    apiServer:
      extraArgs:
        disable-admission-plugins: ServiceAccount,DefaultStorageClass
    controllerManager:
      extraArgs:
        controllers: garbagecollector,namespace,pvc-protection
  - |
    apiVersion: kubeadm.k8s.io/v1beta4
    kind: ClusterConfiguration
    apiServer:
      extraArgs:
        - {name: disable-admission-plugins, value: "ServiceAccount,DefaultStorageClass"}
    controllerManager:
      extraArgs:
        - {name: controllers, value: "garbagecollector,namespace,pvc-protection"}
