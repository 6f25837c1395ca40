{{- if .Values.rbac.create }}
{{- $cluster := include "tokenkeeper.rules.cluster" . }}
{{- $watched := include "tokenkeeper.rules.watched" . }}
{{- $identities := include "tokenkeeper.rules.identities" . }}
{{- if .Values.namespaces }}
  {{- include "tokenkeeper.grant" (dict "root" . "rules" $cluster) }}
  {{- range .Values.namespaces }}
    {{- include "tokenkeeper.grant" (dict "root" $ "namespace" . "rules" $watched) }}
  {{- end }}
  {{- range .Values.rbac.identityNamespaces }}
    {{- if and $identities (not (has . $.Values.namespaces)) }}
      {{- include "tokenkeeper.grant" (dict "root" $ "namespace" . "rules" $identities) }}
    {{- end }}
  {{- end }}
{{- else }}
  {{- include "tokenkeeper.grant" (dict "root" . "rules" (printf "%s\n%s" $cluster $watched)) }}
{{- end }}
{{- end }}
