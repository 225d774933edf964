# Rendered from chart/templates/ps.yaml by `make manifests`.
apiVersion: v1
kind: Service
metadata:
  name: ps
  labels:
    app.kubernetes.io/name: croupier
    app.kubernetes.io/component: ps
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    app.kubernetes.io/component: ps
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: https, port: 8080, targetPort: https}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ps
  labels:
    app.kubernetes.io/name: croupier
    app.kubernetes.io/component: ps
spec:
  serviceName: ps
  replicas: 1 # a second would be another master, with jobs of its own
  podManagementPolicy: Parallel # or a pod that never became ready would block its own repair
  selector:
    matchLabels:
      app.kubernetes.io/component: ps
  template:
    metadata:
      labels:
        app.kubernetes.io/name: croupier
        app.kubernetes.io/component: ps
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      # With a grace period, a pod evicted from a dead node would stay Terminating, and keep its name
      # and its volume. Without one it may still be running, so the next master fences it.
      terminationGracePeriodSeconds: 0
      tolerations:
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
      containers:
        - name: ps
          image: "croupier:0.1.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args:
            - croupier-ps
            - --listen=[::]:50051 # IPv4 too
            - --http=[::]:8080
            - --state-dir=/state
            - --take-over-as=$(POD_UID)
            - --token-file=/secrets/credentials/token
            - --tls-ca=/secrets/credentials/ca.pem
            - --tls-cert=/secrets/tls/tls.crt
            - --tls-key=/secrets/tls/tls.key
            - --credentials-dir=/tmp/credentials # keeps the token off the volume and its backups
            - --max-dataset-gib=16 # under the volume's size, to leave room for checkpoints
            - --no-shared-memory # pods share none
            - --log-format=json
          env:
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: https, containerPort: 8080}
          # Over HTTPS, because Kubernetes' gRPC probe cannot speak TLS.
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 900 # taking over moves every file, which is slow on network storage
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests:
              cpu: 250m
              memory: 512Mi
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: credentials, mountPath: /secrets/credentials, readOnly: true}
            - {name: tls, mountPath: /secrets/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: credentials
          secret: {secretName: croupier-credentials}
        - name: tls
          secret: {secretName: croupier-tls}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: state
        labels:
          app.kubernetes.io/name: croupier
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: "20Gi"}
