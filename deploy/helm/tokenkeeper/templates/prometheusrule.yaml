{{- if .Values.prometheusRule.enabled -}}
{{- $rules := .Files.Get "files/alerts.yaml" | replace "docs/runbook.md" .Values.prometheusRule.runbookUrl -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tokenkeeper.metadata" (dict "root" . "extra" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  {{- fromYaml $rules | toYaml | nindent 2 }}
{{- end }}
