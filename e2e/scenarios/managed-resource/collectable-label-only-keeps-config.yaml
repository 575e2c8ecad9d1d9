about: Even with --keep-garbage-collectable, the label spares only ConfigMaps and Secrets (gardener#7156).
origin: source
steps:
- create:
  - apiVersion: v1
    kind: Secret
    metadata: {name: s}
    stringData: {objects.yaml: "apiVersion: policy/v1\nkind: PodDisruptionBudget\nmetadata:\n  labels:\n    resources.gardener.cloud/garbage-collectable-reference:\
        \ 'true'\n  name: p\n  namespace: $(ns)\nspec:\n  maxUnavailable: 1\n"}
  - apiVersion: resources.gardener.cloud/v1alpha1
    kind: ManagedResource
    metadata: {name: mr}
    spec:
      secretRefs:
      - {name: s}
- expect: resources.gardener.cloud/v1alpha1 ManagedResource mr
  has:
    status:
      conditions:
        $contains:
        - {type: ResourcesApplied, status: 'True'}
- {delete: resources.gardener.cloud/v1alpha1 ManagedResource mr}
- {absent: resources.gardener.cloud/v1alpha1 ManagedResource mr}
- {absent: policy/v1 PodDisruptionBudget p, within: 5}
