about: Applies the manifests in a Secret, repairs what is lost, and prunes what is no longer wanted.
steps:
  - say: A Secret holds two manifests, and a ManagedResource refers to it.
  - create:
      - apiVersion: v1
        kind: Secret
        metadata: {name: manifests}
        stringData:
          settings.yaml: |
            apiVersion: v1
            kind: ConfigMap
            metadata: {name: settings, namespace: $(ns)}
            data: {colour: blue}
          service.yaml: |
            apiVersion: v1
            kind: Service
            metadata: {name: shop, namespace: $(ns)}
            spec: {ports: [{port: 80}]}
      - apiVersion: resources.gardener.cloud/v1alpha1
        kind: ManagedResource
        metadata: {name: shop}
        spec: {secretRefs: [{name: manifests}], injectLabels: {team: retail}}
  - show: v1 ConfigMap settings
    fields: {data: data, labels: metadata.labels, origin: [metadata, annotations, resources.gardener.cloud/origin]}
  - show: resources.gardener.cloud/v1alpha1 ManagedResource shop
    has: {status: {conditions: [{reason: ApplySucceeded}, {reason: ResourcesHealthy}, {reason: ResourcesRolledOut}]}}
    fields: {applied: status.conditions.0.message, healthy: status.conditions.1.message}
  - say: Somebody deletes the ConfigMap. It comes back.
  - {let: uid, from: v1 ConfigMap settings, path: metadata.uid}
  - delete: v1 ConfigMap settings
  - show: v1 ConfigMap settings
    has: {metadata: {uid: {$not: $(uid)}}}
    fields: {data: data}
  - say: The Service's manifest is taken out of the Secret, so the Service is pruned.
  - patch: v1 Secret manifests
    with: {data: {service.yaml: null}}
  - absent: v1 Service shop
  - show: resources.gardener.cloud/v1alpha1 ManagedResource shop
    has: {status: {resources: [{name: settings}]}}
    fields: {resources: status.resources}
