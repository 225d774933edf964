{{- $args := list "sample:digits" "--spread=always" "--wait=600" -}}
# Submits training and prints the result. For a job of your own, copy this, mount the data, and
# change `name`, `image` and `args`.
apiVersion: batch/v1
kind: Job
metadata:
  name: sample
  namespace: {{ .Release.Namespace }}
  {{- if eq .Values.sample "test" }}
  annotations:
    helm.sh/hook: test
  {{- else }}
  {{- $args = append $args "--name=$(JOB_NAME)" }}
  {{- end }}
spec:
  ttlSecondsAfterFinished: 3600
  {{- $resources := dict "requests" (dict "cpu" "100m" "memory" "256Mi") }}
  {{- include "croupier.clientJob" (dict "root" . "args" $args "resources" $resources) | nindent 2 }}
