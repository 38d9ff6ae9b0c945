{{- if include "hasClaim" . }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "metadata" . | nindent 2 }}
  annotations:
    # The history outlives `helm uninstall`.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.state.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.state.size }}}
{{- end }}
