{{- define "tokenkeeper.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "tokenkeeper.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tokenkeeper.labels" -}}
{{ include "tokenkeeper.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* It ends with the labels, so that a template can add its own. */}}
{{- define "tokenkeeper.metadata" -}}
name: {{ include "tokenkeeper.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tokenkeeper.labels" . | nindent 2 }}
{{- end }}

{{- define "tokenkeeper.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "tokenkeeper.name" .) | quote -}}
{{- end }}

{{- define "tokenkeeper.image" -}}
{{- $image := .Values.image -}}
{{- $repository := required "Set image.repository to the image that you built from deploy/Dockerfile." $image.repository -}}
{{- if $image.digest -}}
{{ $repository }}@{{ $image.digest }}
{{- else -}}
{{ $repository }}:{{ $image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end }}

{{/* YAML reads a bare `off` as false. */}}
{{- define "tokenkeeper.mode" -}}
{{- $mode := dig "mode" "full" .Values.settings | toString -}}
{{- eq $mode "false" | ternary "off" $mode -}}
{{- end }}

{{- define "tokenkeeper.port" -}}
{{- .Values.settings.listen | splitList ":" | last | atoi -}}
{{- end }}
