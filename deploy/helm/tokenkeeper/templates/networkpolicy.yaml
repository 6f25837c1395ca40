{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tokenkeeper.metadata" (dict "root" .) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tokenkeeper.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- with .Values.networkPolicy.metricsFrom }}
  ingress:
    - from: {{- toYaml . | nindent 8 }}
      ports: [{protocol: TCP, port: http}]
  {{- end }}
  egress:
    - ports: [{protocol: TCP, port: {{ include "tokenkeeper.temporal.address" . | splitList ":" | last | atoi }}}]
    {{- with .Values.networkPolicy.egress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
