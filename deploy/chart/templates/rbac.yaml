apiVersion: v1
kind: ServiceAccount
metadata: {{- include "metadata" . | nindent 2 }}
---
# Tenants' namespaces do not exist yet, so no Role can name them. The admission policy confines these writes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "sharedMetadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [namespaces, resourcequotas, limitranges, serviceaccounts, configmaps]
    verbs: &manage [get, list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies, ingresses]
    verbs: *manage
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes]
    verbs: *manage
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: *manage
  - apiGroups: [fission.io]
    resources: [fissiontenants, environments, packages, functions, httptriggers, timetriggers, messagequeuetriggers]
    verbs: *manage
  # To give Fission's components, in each tenant's namespace, rights that we do not have ourselves.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    verbs: [escalate, bind]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [{{ include "tenantRole" . }}]
    verbs: [bind]
  # The key that signs calls to Fission's services.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ .Values.fission.authSecret }}]
    verbs: [get]
  # To find Fission, and to add namespaces to its static list.
  - apiGroups: [apps]
    resources: [deployments, daemonsets]
    verbs: [get, list, watch, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [httptriggers.fission.io]
    verbs: [get]
  # For the API server's address, which tenants' NetworkPolicies must allow.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  # For the pods behind the DNS resolver's address, which they must also allow.
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  # To tell `kubectl get events` what was deployed, and what failed.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # To say why a function does not start, and to find the routers that count calls.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [list]
  {{- if .Values.admissionPolicy.enabled }}
  # To replace Fission's first router without dropping a call. The policy confines these to Fission's namespace.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, delete]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [delete]
  {{- end }}
  # To tell whether a queue is being consumed.
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [get]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get]
  {{- if .Values.rbac.portForward }}
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "sharedMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "sharedName" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
---
# This one is only ever bound within a namespace: ours, and each tenant's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tenantRole" . }}
  labels: {{- include "labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
# The server finds this binding by its label, and copies it into each tenant's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}-tenant-access
  namespace: {{ .Release.Namespace }}
  labels: {{- include "labels" . | nindent 4 }}
    fission-gitops.io/part: tenant-access
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "tenantRole" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
---
# The records and the Lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
