{{/*
The Secrets that `croupier credentials` makes. What the cluster has already is kept, so an upgrade
changes the certificate only if its names change, and never the token or the authority.
*/}}

{{/* On the certificate, and on the master's pod, which then restarts when the names change. */}}
{{- define "croupier.tlsNamesAnnotation" -}}
{{- with .Values.credentials.tlsNames }}croupier/tls-names: {{ join " " . | quote }}{{ end }}
{{- end }}

{{- if .Values.credentials.create }}
{{- $namespace := .Release.Namespace }}
{{- $shared := lookup "v1" "Secret" $namespace "croupier-credentials" }}
{{- $private := lookup "v1" "Secret" $namespace "croupier-tls" }}
{{- $token := dig "data" "token" (randAlphaNum 43 | b64enc) $shared }}
{{- $tls := dig "data" dict $private }}

{{- /* The master renews its certificate with this file: a key, and then its certificate. */}}
{{- $pem := get $tls "croupier-authority.pem" | b64dec }}
{{- if not $pem }}
{{- $made := genCAWithKey (printf "Croupier authority %s" (randAlphaNum 8)) 7300 (genPrivateKey "ecdsa") }}
{{- $pem = print $made.Key $made.Cert }}
{{- $tls = dict "croupier-authority.pem" (b64enc $pem) }}
{{- end }}
{{- $certificate := regexFind "(?s)-----BEGIN CERTIFICATE.*" $pem }}

{{- $further := .Values.credentials.tlsNames }}
{{- $addresses := list "127.0.0.1" "::1" }}
{{- $hosts := list }}
{{- range $further }}
{{- if regexMatch "^[0-9.]+$|:" . }}
{{- $addresses = append $addresses . }}
{{- else }}
{{- $hosts = append $hosts (lower .) }}
{{- end }}
{{- end }}

{{- $namesBefore := dig "metadata" "annotations" "croupier/tls-names" "" $private }}
{{- if or (not (hasKey $tls "tls.crt")) (ne $namesBefore (join " " $further)) }}
{{- $authority := buildCustomCert (b64enc $certificate) (trimSuffix $certificate $pem | b64enc) }}
{{- $service := printf "ps.%s" $namespace }}
{{- $usual := list "croupier-ps" "localhost" "ps" $service (print $service ".svc") (print $service ".svc.cluster.local") }}
{{- $leaf := genSignedCertWithKey "croupier-ps" $addresses (concat $usual $hosts | uniq) 820 $authority (genPrivateKey "ecdsa") }}
{{- $tls = merge (dict "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key)) $tls }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: croupier-credentials
  annotations:
    helm.sh/resource-policy: keep # as Kubernetes keeps the volume
type: Opaque
data:
  token: {{ $token }}
  ca.pem: {{ b64enc $certificate }}
  server-name: {{ b64enc "croupier-ps" }}
  {{- with $hosts }}
  other-names: {{ join "\n" . | b64enc }}
  {{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: croupier-tls
  annotations:
    helm.sh/resource-policy: keep
    {{- include "croupier.tlsNamesAnnotation" . | nindent 4 }}
type: kubernetes.io/tls
data:
  {{- toYaml $tls | nindent 2 }}
{{- end }}
