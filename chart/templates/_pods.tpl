{{/* What the pods have in common. */}}

{{/* Takes the component's name. */}}
{{- define "croupier.labels" -}}
app.kubernetes.io/name: croupier
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes a map, and gives it with text for values, as labels and annotations need. */}}
{{- define "croupier.textMap" -}}
{{- $text := dict }}
{{- range $key, $value := . }}
{{- $_ := set $text $key (ternary $value (toJson $value) (kindIs "string" $value)) }}
{{- end }}
{{- toJson $text }}
{{- end }}

{{/* Takes the root and an image's values. */}}
{{- define "croupier.container" -}}
{{- $root := index . 0 }}{{ $image := index . 1 -}}
{{- /* Through JSON, or a tag such as 20270101 would be printed as 2.0270101e+07. */ -}}
image: {{ printf "%s:%s" $image.repository (default $root.Chart.AppVersion $image.tag | toJson | trimAll "\"") | quote }}
imagePullPolicy: {{ $root.Values.imagePullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* It ends inside securityContext. That has no user id: the image has one, and OpenShift assigns its own. */}}
{{- define "croupier.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "croupier.clientEnv" -}}
- {name: CROUPIER_ADDRESS, value: "ps:50051"}
- {name: CROUPIER_CREDENTIALS, value: /credentials}
{{- end }}

{{/*
The spec of a Job that submits training. Takes `root`, `args` and `resources`. May take `env`,
`secret` and `serviceAccountName`.
*/}}
{{- define "croupier.clientJob" -}}
podFailurePolicy:
  rules:
    - action: Ignore # preempted
      onPodConditions: [{type: DisruptionTarget, status: "True"}]
    - action: FailJob # bad input, which no retry can mend
      onExitCodes: {operator: In, values: [2]}
template:
  metadata:
    labels:
      {{- include "croupier.labels" "client" | nindent 6 }}
  spec:
    restartPolicy: Never
    {{- include "croupier.pod" .root | nindent 4 }}
    {{- with .serviceAccountName }}
    serviceAccountName: {{ quote . }}
    {{- end }}
    containers:
      - name: train
        {{- include "croupier.container" (list .root .root.Values.image) | nindent 8 }}
        # With a --name, a second attempt attaches to the job that the first began.
        args:
          - croupier
          - train
          {{- range .args }}
          - {{ quote . }}
          {{- end }}
        env:
          {{- include "croupier.clientEnv" . | nindent 10 }}
          - name: JOB_NAME
            valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}}
          {{- range .env }}
          - {{ toJson . }}
          {{- end }}
        {{- with .secret }}
        envFrom:
          - secretRef: {name: {{ quote . }}}
        {{- end }}
        resources:
          {{- toYaml .resources | nindent 10 }}
        volumeMounts:
          - {name: credentials, mountPath: /credentials, readOnly: true}
          - {name: tmp, mountPath: /tmp}
    volumes:
      - name: credentials
        secret: {secretName: croupier-credentials}
      - name: tmp
        emptyDir: {}
{{- end }}
