{{- if .Values.podDisruptionBudget.enabled -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tokenkeeper.metadata" (dict "root" .) | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  {{- if semverCompare ">=1.27.0-0" .Capabilities.KubeVersion.Version }}
  # While Temporal is down no replica is ready, and that must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels:
      {{- include "tokenkeeper.selector" . | nindent 6 }}
{{- end }}
