{{- $worker := .Values.worker }}
{{- $cacheGiB := int $worker.cacheGiB }}
{{- $resources := merge (deepCopy (default dict $worker.resources)) (dict "requests" (dict "ephemeral-storage" (printf "%dGi" $cacheGiB))) }}
{{- $tolerations := default list $worker.tolerations }}
{{- if $worker.gpus }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" $worker.gpus)) }}
{{- $tolerations = append $tolerations (dict "key" "nvidia.com/gpu" "operator" "Exists" "effect" "NoSchedule") }}
{{- end -}}
# Workers keep nothing that matters: scale them, or put them on preemptible nodes.
# They have no port to probe. Each restarts its own computing process, and the master hands a slow
# or frozen one's shards to the others.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  labels:
    {{- include "croupier.labels" "worker" | nindent 4 }}
spec:
  {{- if not (kindIs "invalid" $worker.replicas) }}
  replicas: {{ $worker.replicas }}
  {{- end }}
  {{- if $worker.gpus }}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 25%} # there may be no GPU for a further pod
  {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        {{- include "croupier.labels" "worker" | nindent 8 }}
      {{- with $worker.podAnnotations }}
      annotations: {{ include "croupier.textMap" . }}
      {{- end }}
    spec:
      {{- include "croupier.pod" . | nindent 6 }}
      {{- with $tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with $worker.nodeSelector }}
      nodeSelector: {{ include "croupier.textMap" . }}
      {{- end }}
      {{- with $worker.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      containers:
        - name: worker
          {{- include "croupier.container" (list . $worker.image) | nindent 10 }}
          args:
            - croupier-worker
            - --cache-mib={{ mul $cacheGiB 1024 }}
            - --log-format=json
            {{- if $worker.gpus }}
            - --device=cuda
            {{- end }}
            {{- range $worker.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "croupier.clientEnv" . | nindent 12 }}
            - name: CROUPIER_WORKER_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- if $worker.models }}
            - {name: CROUPIER_MODELS, value: /models}
            {{- end }}
            {{- range $worker.env }}
            - {{ toJson . }}
            {{- end }}
          resources:
            {{- toYaml $resources | nindent 12 }}
          volumeMounts:
            - {name: credentials, mountPath: /credentials, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $worker.models }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
            {{- range $worker.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: credentials
          secret: {secretName: croupier-credentials}
        - name: tmp
          emptyDir: {sizeLimit: {{ add $cacheGiB 2 }}Gi} # above --cache-mib
        {{- if $worker.models }}
        - name: models
          configMap: {name: models}
        {{- end }}
        {{- range $worker.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- with $worker.models }}
---
# Workers read a model file anew for each job, so a change needs no restart.
apiVersion: v1
kind: ConfigMap
metadata:
  name: models
  labels:
    {{- include "croupier.labels" "worker" | nindent 4 }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
