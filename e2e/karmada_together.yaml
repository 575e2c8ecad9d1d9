about: >-
  A workload is claimed, its dependency attached and its status summed; a preemption reaches the attached binding; and a
  restart changes nothing. The steps stand in for Karmada's detector, scheduler and execution controller.
steps:
  - create:
      - {apiVersion: v1, kind: Namespace, metadata: {name: karmada-es-$(ns)}}
      - apiVersion: policy.karmada.io/v1alpha1
        kind: PropagationPolicy
        metadata: {name: low, finalizers: [karmada.io/propagation-policy-controller]}
        spec: {resourceSelectors: [{apiVersion: apps/v1, kind: Deployment}, {apiVersion: v1, kind: ConfigMap}]}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {name: web}
        spec:
          selector: {matchLabels: {app: x}}
          template:
            metadata: {labels: {app: x}}
            spec: {containers: [{name: c, image: i, envFrom: [{configMapRef: {name: settings}}]}]}
  - expect: apps/v1 Deployment web
    has: &by-low {metadata: {annotations: {propagationpolicy.karmada.io/name: low}}}
  - {expect: v1 ConfigMap settings, has: *by-low}

  - create:
      - apiVersion: work.karmada.io/v1alpha2
        kind: ResourceBinding
        metadata: {name: web-deployment, labels: {resourcebinding.karmada.io/permanent-id: $(ns)}}
        spec:
          resource: {apiVersion: apps/v1, kind: Deployment, namespace: $(ns), name: web}
          propagateDeps: true
          clusters: [{name: $(ns)}]
      - apiVersion: work.karmada.io/v1alpha1
        kind: Work
        metadata:
          name: web
          namespace: karmada-es-$(ns)
          labels: {resourcebinding.karmada.io/permanent-id: $(ns)}
          annotations: {resourcebinding.karmada.io/namespace: $(ns), resourcebinding.karmada.io/name: web-deployment}
        spec: {workload: {manifests: [{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: $(ns), name: web}}]}}
  - status: work.karmada.io/v1alpha1 Work karmada-es-$(ns)/web
    with:
      conditions: [{type: Applied, status: "True", reason: Done, message: ok, lastTransitionTime: "2025-01-01T00:00:00Z"}]
      manifestStatuses:
        - identifier: {ordinal: 0, group: apps, version: v1, kind: Deployment, resource: deployments, namespace: $(ns), name: web}
          health: Healthy
          status: {replicas: 1, readyReplicas: 1}
  - expect: apps/v1 Deployment web
    has: {status: {readyReplicas: 1}}
  - expect: work.karmada.io/v1alpha2 ResourceBinding web-deployment
    has:
      metadata: {finalizers: [karmada.io/binding-dependencies-distributor]}
      status: {conditions: [{type: FullyApplied, status: "True"}]}
  - expect: work.karmada.io/v1alpha2 ResourceBinding settings-configmap
    has: {spec: {requiredBy: [{name: web-deployment, clusters: [{name: $(ns)}]}]}}

  - create:
      apiVersion: policy.karmada.io/v1alpha1
      kind: PropagationPolicy
      metadata: {name: high}
      spec: {priority: 1, preemption: Always, resourceSelectors: [{apiVersion: v1, kind: ConfigMap, name: settings}]}
  - {event: PreemptPolicySucceed, about: ConfigMap settings}
  - {let: version, from: v1 ConfigMap settings, path: metadata.resourceVersion}
  - expect: work.karmada.io/v1alpha2 ResourceBinding settings-configmap
    has: {spec: {resource: {resourceVersion: $(version)}}, status: {conditions: [{type: FullyApplied}]}}

  - stop: controller
  - {let: parent, from: work.karmada.io/v1alpha2 ResourceBinding web-deployment, path: metadata.resourceVersion}
  - {let: attached, from: work.karmada.io/v1alpha2 ResourceBinding settings-configmap, path: metadata.resourceVersion}
  - {let: workload, from: apps/v1 Deployment web, path: metadata.resourceVersion}
  - start: controller
  - {expect: apps/v1 Deployment web, has: {metadata: {resourceVersion: $(workload)}}, for: 2}
  - {expect: v1 ConfigMap settings, has: {metadata: {resourceVersion: $(version)}}}
  - {expect: work.karmada.io/v1alpha2 ResourceBinding web-deployment, has: {metadata: {resourceVersion: $(parent)}}}
  - {expect: work.karmada.io/v1alpha2 ResourceBinding settings-configmap, has: {metadata: {resourceVersion: $(attached)}}}

  - delete: policy.karmada.io/v1alpha1 PropagationPolicy low
  - delete: work.karmada.io/v1alpha2 ResourceBinding web-deployment
  - absent: policy.karmada.io/v1alpha1 PropagationPolicy low
  - absent: work.karmada.io/v1alpha2 ResourceBinding web-deployment
  - expect: apps/v1 Deployment web
    has: {metadata: {labels: {$empty: true}}}
  - expect: work.karmada.io/v1alpha2 ResourceBinding settings-configmap
    has: {spec: {requiredBy: {$absent: true}}}
