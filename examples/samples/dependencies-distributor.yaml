about: Makes the ConfigMaps and Secrets that a workload needs follow it to its member clusters.
steps:
  - say: A Deployment uses a ConfigMap and a Secret, and is scheduled to the cluster east. The Secret does not exist yet.
  - create:
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {colour: blue}}
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {name: web}
        spec:
          selector: {matchLabels: {app: web}}
          template:
            metadata: {labels: {app: web}}
            spec:
              containers:
                - {name: web, image: nginx, envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: token}}]}
      - apiVersion: work.karmada.io/v1alpha2
        kind: ResourceBinding
        metadata: {name: web-deployment, labels: {resourcebinding.karmada.io/permanent-id: $(ns)-web}}
        spec:
          resource: {apiVersion: apps/v1, kind: Deployment, namespace: $(ns), name: web}
          propagateDeps: true
          clusters: [{name: east}]
  - show: work.karmada.io/v1alpha2 ResourceBinding settings-configmap
    fields: {required by: spec.requiredBy.0.name, clusters: spec.requiredBy.0.clusters}
  - say: The Secret is created, and gets a binding too.
  - create: {apiVersion: v1, kind: Secret, metadata: {name: token}}
  - show: work.karmada.io/v1alpha2 ResourceBinding token-secret
    fields: {required by: spec.requiredBy.0.name, clusters: spec.requiredBy.0.clusters}
  - say: The Deployment moves to west, and its dependencies follow.
  - patch: work.karmada.io/v1alpha2 ResourceBinding web-deployment
    with: {spec: {clusters: [{name: west}]}}
  - show: work.karmada.io/v1alpha2 ResourceBinding token-secret
    has: {spec: {requiredBy: [{clusters: [{name: west}]}]}}
    fields: {clusters: spec.requiredBy.0.clusters}
