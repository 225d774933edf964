{{- if .Values.networkPolicy.enabled -}}
# The master is reached from this namespace, and from those labelled `croupier-client=true`.
# It dials nobody.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ps
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/component: ps
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              croupier-client: "true"
      ports:
        - {port: 50051}
        - {port: 8080}
    {{- with .Values.prometheus.namespace }}
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ quote . }}
      ports:
        - {port: 8080}
    {{- end }}
---
# Nothing reaches a worker, and it reaches only the master and DNS.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: worker
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/component: worker
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector:
            matchLabels:
              app.kubernetes.io/component: ps
      ports:
        - {port: 50051}
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        # A policy sees the port of the DNS pods, which on OpenShift is this one.
        - {port: 5353, protocol: UDP}
        - {port: 5353, protocol: TCP}
    {{- range .Values.networkPolicy.workerEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
