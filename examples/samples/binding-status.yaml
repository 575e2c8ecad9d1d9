about: Adds up what member clusters report about a Deployment, in its binding and in its own status.
steps:
  - say: A Deployment is bound to two member clusters, with a Work for each.
  - create:
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {name: web}
        spec:
          replicas: 5
          selector: {matchLabels: {app: web}}
          template:
            metadata: {labels: {app: web}}
            spec: {containers: [{name: web, image: nginx}]}
      - apiVersion: work.karmada.io/v1alpha2
        kind: ResourceBinding
        metadata: {name: web-deployment, labels: &id {resourcebinding.karmada.io/permanent-id: $(ns)}}
        spec:
          resource: {apiVersion: apps/v1, kind: Deployment, namespace: $(ns), name: web}
          clusters: [{name: east, replicas: 3}, {name: west, replicas: 2}]
      - {apiVersion: v1, kind: Namespace, metadata: {name: karmada-es-east}}
      - {apiVersion: v1, kind: Namespace, metadata: {name: karmada-es-west}}
      - &work
        apiVersion: work.karmada.io/v1alpha1
        kind: Work
        metadata: &metadata
          namespace: karmada-es-east
          name: web
          labels: *id
          annotations: {resourcebinding.karmada.io/namespace: $(ns), resourcebinding.karmada.io/name: web-deployment}
        spec:
          workload: {manifests: [{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: $(ns), name: web}}]}
      - {<<: *work, metadata: {<<: *metadata, namespace: karmada-es-west}}

  - say: East reports 3 ready replicas. West has not applied its Work yet.
  - status: work.karmada.io/v1alpha1 Work karmada-es-east/web
    with:
      conditions: &applied
        - {type: Applied, status: "True", reason: AppliedSuccessful, message: "", lastTransitionTime: "2025-01-01T00:00:00Z"}
      manifestStatuses:
        - identifier: &identifier
            {ordinal: 0, group: apps, version: v1, kind: Deployment, resource: deployments, namespace: $(ns), name: web}
          health: Healthy
          status: {replicas: 3, readyReplicas: 3}
  - show: apps/v1 Deployment web
    has: {status: {readyReplicas: 3}}
    fields: &replicas {replicas: status.replicas, ready: status.readyReplicas}
  - show: work.karmada.io/v1alpha2 ResourceBinding web-deployment
    has: {status: {conditions: [{status: "False"}]}}
    fields: &health
      FullyApplied: status.conditions.0.status
      east: status.aggregatedStatus.0.health
      west: status.aggregatedStatus.1.health

  - say: West reports 2 replicas, of which 1 is ready.
  - status: work.karmada.io/v1alpha1 Work karmada-es-west/web
    with:
      conditions: *applied
      manifestStatuses: [{identifier: *identifier, health: Unhealthy, status: {replicas: 2, readyReplicas: 1}}]
  - show: apps/v1 Deployment web
    has: {status: {replicas: 5, readyReplicas: 4}}
    fields: *replicas
  - show: work.karmada.io/v1alpha2 ResourceBinding web-deployment
    has: {status: {conditions: [{status: "True"}]}}
    fields: *health
