# Rendered from chart/templates/worker.yaml by `make manifests`.
# Workers keep nothing that matters: scale them, or put them on preemptible nodes.
# They have no port to probe. Each restarts its own computing process, and the master hands a slow
# or frozen one's shards to the others.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  labels:
    app.kubernetes.io/name: croupier
    app.kubernetes.io/component: worker
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: croupier
        app.kubernetes.io/component: worker
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: "croupier-worker:0.1.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args:
            - croupier-worker
            - --cache-mib=8192
            - --log-format=json
          env:
            - {name: CROUPIER_ADDRESS, value: "ps:50051"}
            - {name: CROUPIER_CREDENTIALS, value: /credentials}
            - name: CROUPIER_WORKER_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          resources:
            requests:
              cpu: 500m
              ephemeral-storage: 8Gi
              memory: 512Mi
          volumeMounts:
            - {name: credentials, mountPath: /credentials, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: credentials
          secret: {secretName: croupier-credentials}
        - name: tmp
          emptyDir: {sizeLimit: 10Gi} # above --cache-mib
