# One release to a namespace: the names of its objects are fixed. See docs/kubernetes.md.

# For the master and the clients. The tag defaults to the chart's appVersion.
image:
  repository: croupier
  tag: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: [] # [{name: registry}]

credentials:
  # False to bring the Secrets yourself, from `croupier credentials`. Do so with `helm template` or
  # Argo CD, which cannot read the cluster, and so would make new ones each time.
  create: true
  tlsNames: [] # further host names or IP addresses for the certificate

# The group that may write to the master's volume. Left out on OpenShift, which assigns one.
fsGroup: 10001

storage:
  # Kubernetes lets none of these three change after the first install.
  size: 20Gi
  className: "" # the cluster's default
  accessMode: ReadWriteOnce
  existingClaim: "" # in place of the three above
  maxDatasetGiB: null # the largest upload. By default 80% of `size`, to leave room for checkpoints.

master:
  # How long its node may be not ready before the master starts elsewhere. With null, it waits
  # for the node, or for someone to delete the pod by force.
  failoverSeconds: 30
  resources:
    requests: {cpu: 250m, memory: 512Mi}
  extraArgs: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

worker:
  replicas: 2 # null leaves it to an autoscaler
  image:
    repository: croupier-worker
    tag: ""
  gpus: 0 # 1 asks for an nvidia.com/gpu, and computes on it. The image needs PyTorch.
  # PyTorch model files by name, as in --set-file 'worker.models.convnet\.py=convnet.py'
  models: {}
  cacheGiB: 8
  resources:
    requests: {cpu: 500m, memory: 512Mi} # a worker uses one core, unless a job has --threads
  extraArgs: []
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  nodeSelector: {}
  # For spot nodes, as in [{key: cloud.google.com/gke-spot, operator: Exists}]
  tolerations: []
  affinity: {}

networkPolicy:
  enabled: true
  workerEgress: [] # further rules, for model files that fetch something

prometheus:
  namespace: "" # where Prometheus runs. Its pods may reach the master's port 8080.
  serviceMonitor: false # needs the Prometheus Operator
  labels: {} # those by which your Prometheus selects ServiceMonitors
  interval: 30s

# Trains on sample:digits. `test` runs it at `helm test`, and `job` at once.
sample: test

# A CronJob that trains from object storage, and writes each model to OUT/JOB-NAME.
nightly:
  enabled: false
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  data: "" # required, as in s3://BUCKET/rows/
  out: "" # required, as in s3://BUCKET/models
  args: [] # more options of `croupier train`, as in [--label=clicked]
  deadlineSeconds: 72000
  # The storage's credentials: a Secret of variables such as AWS_ACCESS_KEY_ID, or a service account.
  secret: ""
  serviceAccountName: ""
  env: []
  resources:
    requests: {cpu: 250m, memory: 1Gi}
