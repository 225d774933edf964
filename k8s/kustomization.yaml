# `kubectl apply -k k8s/`, then `croupier credentials | kubectl create -f -`. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: croupier
resources:
  - namespace.yaml
  - ps.yaml
  - worker.yaml
  - network-policy.yaml
  - sample-job.yaml
  # - nightly-cronjob.yaml # once it has your addresses
# components: [openshift]
labels:
  - pairs:
      app.kubernetes.io/name: croupier
    includeSelectors: false
    includeTemplates: true
images:
  - name: croupier
    newName: croupier # where your nodes can pull it from
    newTag: 0.1.0
  - name: croupier-worker
    newName: croupier-worker # or the name above: that image is a worker too, but a larger one
    newTag: 0.1.0
