{{- $nightly := .Values.nightly }}
{{- if $nightly.enabled }}
{{- $data := required "nightly.data is required, as in s3://BUCKET/rows/" $nightly.data }}
{{- $address := required "nightly.out is required, as in s3://BUCKET/models" $nightly.out }}
{{- $options := regexFind "[?][\\w-]+=[^@]*$" $address }}
{{- $out := printf "--out=%s/$(JOB_NAME)%s" (trimSuffix $options $address | trimSuffix "/") $options }}
{{- $args := concat (list $data "--name=$(JOB_NAME)" $out "--wait=900") $nightly.args -}}
# Trains each night from object storage, and writes each model to an address of its own.
# Only this pod reads the storage, so only it has the credentials. See docs/kubernetes.md.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
  namespace: {{ .Release.Namespace }}
spec:
  schedule: {{ quote $nightly.schedule }}
  timeZone: {{ quote $nightly.timeZone }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: {{ int64 $nightly.deadlineSeconds }} # or a run that hangs would hold up every later one
      {{- include "croupier.clientJob" (merge (dict "root" . "args" $args) (omit $nightly "args")) | nindent 6 }}
{{- end }}
