{{- define "selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "labels" -}}
{{ include "selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace }}
labels: {{- include "labels" . | nindent 2 }}
{{- end }}

{{/* For objects outside our namespace. An installation is known by its namespace. */}}
{{- define "sharedName" -}}
{{ .Chart.Name }}.{{ .Release.Namespace }}
{{- end }}

{{- define "tenantRole" -}}
{{ include "sharedName" . }}.tenant
{{- end }}

{{- define "sharedMetadata" -}}
name: {{ include "sharedName" . }}
labels: {{- include "labels" . | nindent 2 }}
{{- end }}

{{- define "hasClaim" -}}
{{ if and .Values.state.persistent (not .Values.database.secret) }}true{{ end }}
{{- end }}
