{{- $master := .Values.master }}
{{- $storage := .Values.storage }}
{{- $failover := not (kindIs "invalid" $master.failoverSeconds) -}}
apiVersion: v1
kind: Service
metadata:
  name: ps
  labels:
    {{- include "croupier.labels" "ps" | nindent 4 }}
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
    {{- include "croupier.labels" "ps" | nindent 4 }}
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
        {{- include "croupier.labels" "ps" | nindent 8 }}
      {{- with merge (dict) $master.podAnnotations (include "croupier.tlsNamesAnnotation" . | fromYaml) }}
      annotations: {{ include "croupier.textMap" . }}
      {{- end }}
    spec:
      {{- include "croupier.pod" . | nindent 6 }}
        {{- if and .Values.fsGroup (not (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
        fsGroup: {{ int64 .Values.fsGroup }}
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
      {{- if $failover }}
      # With a grace period, a pod evicted from a dead node would stay Terminating, and keep its name
      # and its volume. Without one it may still be running, so the next master fences it.
      terminationGracePeriodSeconds: 0
      {{- end }}
      {{- if or $failover $master.tolerations }}
      tolerations:
        {{- range ternary (list "unreachable" "not-ready") list $failover }}
        - {key: node.kubernetes.io/{{ . }}, operator: Exists, effect: NoExecute, tolerationSeconds: {{ int64 $master.failoverSeconds }}}
        {{- end }}
        {{- range $master.tolerations }}
        - {{ toJson . }}
        {{- end }}
      {{- end }}
      {{- with $master.nodeSelector }}
      nodeSelector: {{ include "croupier.textMap" . }}
      {{- end }}
      {{- with $master.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      containers:
        - name: ps
          {{- include "croupier.container" (list . .Values.image) | nindent 10 }}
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
            - --max-dataset-gib={{ $storage.maxDatasetGiB | default (include "croupier.datasetGiB" $storage.size) }} # under the volume's size, to leave room for checkpoints
            - --no-shared-memory # pods share none
            - --log-format=json
            {{- range $master.extraArgs }}
            - {{ quote . }}
            {{- end }}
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
            {{- toYaml $master.resources | nindent 12 }}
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
  {{- if $storage.existingClaim }}
        - name: state
          persistentVolumeClaim: {claimName: {{ quote $storage.existingClaim }}}
  {{- else }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: state
        labels:
          app.kubernetes.io/name: croupier
      spec:
        accessModes: [{{ $storage.accessMode }}]
        {{- with $storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $storage.size }}}
  {{- end }}
