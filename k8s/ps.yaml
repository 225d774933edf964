apiVersion: v1
kind: Service
metadata:
  name: ps
spec:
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
        app.kubernetes.io/component: ps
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
        - name: ps
          image: croupier:0.1.0
          args:
            - croupier-ps
            - --listen=0.0.0.0:50051
            - --http=0.0.0.0:8080
            - --state-dir=/state
            - --token-file=/secrets/credentials/token
            - --tls-ca=/secrets/credentials/ca.pem
            - --tls-cert=/secrets/tls/tls.crt
            - --tls-key=/secrets/tls/tls.key
            - --credentials-dir=/tmp/credentials # keeps the token off the volume and its backups
            - --max-dataset-gib=16 # under the volume's size, to leave room for checkpoints
            - --no-shared-memory # pods share none
            - --log-format=json
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: https, containerPort: 8080}
          # Over HTTPS, because Kubernetes' gRPC probe cannot speak TLS.
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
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
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: credentials, mountPath: /secrets/credentials, readOnly: true}
            - {name: tls, mountPath: /secrets/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: credentials
          secret: {secretName: croupier-credentials, defaultMode: 0440}
        - name: tls
          secret: {secretName: croupier-tls, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
