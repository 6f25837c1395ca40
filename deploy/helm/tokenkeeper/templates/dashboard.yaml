{{- if .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tokenkeeper.metadata" (dict "root" . "extra" .Values.dashboard.labels) | nindent 2 }}
data:
  tokenkeeper.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
