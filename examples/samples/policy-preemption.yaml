about: Decides which propagation policy holds the claim on an object.
steps:
  - say: A policy selects every ConfigMap of its namespace, and claims this one.
  - create:
      - apiVersion: policy.karmada.io/v1alpha1
        kind: PropagationPolicy
        metadata: {name: everything}
        spec: {resourceSelectors: [{apiVersion: v1, kind: ConfigMap}]}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}
  - show: v1 ConfigMap settings
    has: &by-everything {metadata: {annotations: {propagationpolicy.karmada.io/name: everything}}}
    fields: &holder {claimed by: [metadata, annotations, propagationpolicy.karmada.io/name]}
  - say: A policy of higher priority names the ConfigMap, and preempts.
  - create:
      apiVersion: policy.karmada.io/v1alpha1
      kind: PropagationPolicy
      metadata: {name: urgent}
      spec: {priority: 10, preemption: Always, resourceSelectors: [{apiVersion: v1, kind: ConfigMap, name: settings}]}
  - show: v1 ConfigMap settings
    has: {metadata: {annotations: {propagationpolicy.karmada.io/name: urgent}}}
    fields: *holder
  - {event: PreemptPolicySucceed, about: ConfigMap settings}
  - say: That policy is deleted, and the claim goes back.
  - delete: policy.karmada.io/v1alpha1 PropagationPolicy urgent
  - show: v1 ConfigMap settings
    has: *by-everything
    fields: *holder
