{{- if .Values.networkPolicy.enabled }}
# Egress is left open: tenants' git servers can be anywhere.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{protocol: TCP, port: http}]
      {{- with .Values.networkPolicy.from }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- $setting := toString .Values.networkPolicy.fission }}
{{- range $component, $port := dict "executor" 8888 "router" 8889 "storagesvc" 8000 }}
{{- /* A policy isolates the pods that it selects, so ours may select only those that are isolated already. */}}
{{- $theirs := print $component (eq $component "router" | ternary "-allow-ingress" "-allow-internal") }}
{{- if or (eq $setting "true") (and (eq $setting "auto") (lookup "networking.k8s.io/v1" "NetworkPolicy" $.Values.fission.namespace $theirs)) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "sharedName" $ }}.{{ $component }}
  namespace: {{ $.Values.fission.namespace }}
  labels: {{- include "labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {svc: {{ $component }}}
  policyTypes: [Ingress]
  ingress:
    - ports: [{protocol: TCP, port: {{ $port }}}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ $.Release.Namespace }}}
          podSelector:
            matchLabels: {{- include "selector" $ | nindent 14 }}
        {{- if eq $component "router" }}
        # KEDA's connectors. Tenants' own policies keep their functions from this port.
        - namespaceSelector:
            matchLabels: {fission-gitops.io/installation: {{ $.Release.Namespace }}}
          podSelector:
            matchExpressions: [{key: app, operator: Exists}]
        {{- end }}
{{- end }}
{{- end }}
