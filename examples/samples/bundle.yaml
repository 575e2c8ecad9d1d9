about: Rolls a Bundle out to Fleet's clusters, with values for each.
steps:
  - say: Two clusters register, and a Bundle with a value template targets both.
  - create:
      - {apiVersion: v1, kind: Namespace, metadata: {name: $(ns)-east}}
      - {apiVersion: v1, kind: Namespace, metadata: {name: $(ns)-west}}
      - {apiVersion: &v fleet.cattle.io/v1alpha1, kind: Cluster, metadata: {name: east, labels: {env: test}}}
      - {apiVersion: *v, kind: Cluster, metadata: {name: west, labels: {env: prod}}}
  - {status: fleet.cattle.io/v1alpha1 Cluster east, with: {namespace: $(ns)-east}}
  - {status: fleet.cattle.io/v1alpha1 Cluster west, with: {namespace: $(ns)-west}}
  - create:
      apiVersion: *v
      kind: Bundle
      metadata: {name: shop}
      spec:
        targets: [{clusterSelector: {}}]
        rolloutStrategy: {maxUnavailable: 1}
        helm: {values: {version: 1, host: "${ .ClusterName }.${ .ClusterLabels.env }.example.com"}}
        resources:
          - {name: Chart.yaml, content: "{apiVersion: v2, name: shop, version: 1.0.0}"}
          - name: templates/settings.yaml
            content: "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Release.Name }}-settings'}}"
  - show: &east fleet.cattle.io/v1alpha1 BundleDeployment $(ns)-east/shop
    fields: {values: spec.options.helm.values}
  - show: &west fleet.cattle.io/v1alpha1 BundleDeployment $(ns)-west/shop
    fields: {values: spec.options.helm.values}
  - say: Both agents report ready.
  - {let: east, from: *east, path: spec.deploymentID}
  - {let: west, from: *west, path: spec.deploymentID}
  - {status: *east, with: {appliedDeploymentID: $(east), ready: true, nonModified: true}}
  - {status: *west, with: {appliedDeploymentID: $(west), ready: true, nonModified: true}}
  - show: fleet.cattle.io/v1alpha1 Bundle shop
    has: {status: {display: {readyClusters: 2/2}}}
    fields: {ready: status.display.readyClusters, makes: status.resourceKey.0.name}
  - say: A new version is released to one cluster at a time.
  - {patch: fleet.cattle.io/v1alpha1 Bundle shop, with: {spec: {helm: {values: {version: 2}}}}}
  - show: fleet.cattle.io/v1alpha1 Bundle shop
    has: {status: {summary: {waitApplied: 1, outOfSync: 1}}}
    fields: {waiting for: status.conditions.0.message}
  - say: The first is ready again, so the second follows.
  - {let: east, from: *east, path: spec.deploymentID}
  - {status: *east, with: {appliedDeploymentID: $(east)}}
  - show: *west
    has: {spec: {options: {helm: {values: {version: 2}}}}}
    fields: {values: spec.options.helm.values}
