{{- if include "tokenkeeper.temporal.bundled" . -}}
# The server has no authentication, so this is not optional. It calls nothing but itself.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tokenkeeper.temporal.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tokenkeeper.temporal.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "tokenkeeper.selector" . | nindent 14 }}
      ports: [{protocol: TCP, port: 7233}]
{{- end }}
