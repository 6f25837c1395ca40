{{- if .Values.prometheusRule.enabled -}}
{{- $rules := .Files.Get "files/alerts.yaml" | replace "docs/runbook.md" .Values.prometheusRule.runbookUrl -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tokenkeeper.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- fromYaml $rules | toYaml | nindent 2 }}
{{- end }}
