# Workers keep nothing that matters: scale them, or put them on preemptible nodes.
# They have no port to probe. Each restarts its own computing process, and the master hands a slow
# or frozen one's shards to the others.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/component: worker
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: croupier:0.1.0
          args: [croupier-worker, --cache-mib=8192, --log-format=json]
          env:
            - {name: CROUPIER_ADDRESS, value: "ps:50051"}
            - {name: CROUPIER_CREDENTIALS, value: /credentials}
            - name: CROUPIER_WORKER_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          resources:
            requests: {cpu: 500m, memory: 512Mi, ephemeral-storage: 8Gi} # one core at most; the cache
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: credentials, mountPath: /credentials, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: credentials
          secret: {secretName: croupier-credentials, defaultMode: 0440}
        - name: tmp
          emptyDir: {sizeLimit: 10Gi} # above --cache-mib
