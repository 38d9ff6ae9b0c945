{{- $setting := toString .Values.networkPolicy.cilium }}
{{- if or (eq $setting "true") (and (eq $setting "auto") (.Capabilities.APIVersions.Has "cilium.io/v2")) }}
# Cilium matches no `ipBlock` against the API server or a node, so tenants' own policies cannot allow these.
apiVersion: cilium.io/v2
kind: CiliumClusterwideNetworkPolicy
metadata: {{- include "sharedMetadata" . | nindent 2 }}
spec:
  endpointSelector:
    matchLabels: {io.cilium.k8s.namespace.labels.app.kubernetes.io/managed-by: fission-gitops}
    # Our own namespace may have that label too, and a policy isolates the pods that it selects.
    matchExpressions:
      - {key: io.kubernetes.pod.namespace, operator: NotIn, values: [{{ .Release.Namespace }}]}
  egress:
    - toEntities: [kube-apiserver]
      toPorts: [{ports: [{port: "443", protocol: TCP}, {port: "6443", protocol: TCP}]}]
    - toEntities: [host]
      toPorts: [{ports: [{port: "53", protocol: ANY}]}]
{{- end }}
