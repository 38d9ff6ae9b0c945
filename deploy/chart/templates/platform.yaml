{{- if not .Values.platformRepo.url }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "metadata" . | nindent 2 }}
data:
  platform.yaml: | {{- toYaml .Values.platform | nindent 4 }}
{{- end }}
