apiVersion: v1
kind: Service
metadata: {{- include "metadata" . | nindent 2 }}
spec:
  selector: {{- include "selector" . | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
{{- with .Values.ingress }}
{{- if .enabled }}
{{- $host := required "ingress.host is needed with ingress.enabled" .host | quote }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "metadata" $ | nindent 2 }}
  annotations: {{- toYaml .annotations | nindent 4 }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecret }}
  tls:
    - {hosts: [{{ $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ $.Release.Name }}, port: {name: http}}
{{- end }}
{{- end }}
