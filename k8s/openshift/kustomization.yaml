# OpenShift assigns the volume's group, and refuses a pod that names another.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: StatefulSet, name: ps}
    patch: |
      - {op: remove, path: /spec/template/spec/securityContext/fsGroup}
