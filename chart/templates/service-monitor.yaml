{{- if .Values.prometheus.serviceMonitor -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: ps
  labels: {{ include "croupier.textMap" (merge (dict "app.kubernetes.io/name" "croupier") .Values.prometheus.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "croupier.labels" "ps" | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      interval: {{ quote .Values.prometheus.interval }}
      authorization:
        credentials: {name: croupier-credentials, key: token}
      tlsConfig:
        serverName: croupier-ps
        ca:
          secret: {name: croupier-credentials, key: ca.pem}
{{- end }}
