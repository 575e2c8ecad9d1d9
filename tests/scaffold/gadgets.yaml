# A CRD with one of each form of schema, and names that Python does not like.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gadgets.models.example.com
spec:
  group: models.example.com
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions:
    - name: v1alpha1
      served: false
      storage: false
      schema:
        openAPIV3Schema: {type: object}
    - name: v1beta1
      served: true
      storage: false
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: A gadget, as in "{{ name }}".
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [image]
              properties:
                image: {type: string, description: What to run.}
                replicas: {type: integer, default: 2}
                zones: {type: array, items: {type: string}, default: [a]}
                since: {type: string, default: 2026-01-02}
                match:
                  type: string
                  enum:
                    - "!="
                    - =
                ratio: {type: number}
                port: {x-kubernetes-int-or-string: true}
                caBundle: {type: string, format: byte}
                clusterIPs: {type: array, nullable: true, items: {type: string}}
                values: {type: object, x-kubernetes-preserve-unknown-fields: true}
                anything: {x-kubernetes-preserve-unknown-fields: true}
                from: &reference
                  type: object
                  properties:
                    name: {type: string}
                    list: {type: array, items: {type: boolean}}
                to: {type: object, additionalProperties: *reference}
                schema: {type: string}
                register: {type: boolean}
                max_size: {type: integer}
                maxSize: {type: integer}
                3d: {type: boolean}
                selector:
                  type: object
                  properties:
                    matchLabels: {type: object, additionalProperties: {type: string}}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string}
                          values: {type: array, items: {type: string}}
            status:
              type: object
              properties:
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
