{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "labels" . | fromYaml | merge (dict) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "selector" . | nindent 6 }}
  endpoints:
    - port: http
{{- end }}
{{- if .Values.alerts.enabled }}
{{- $ours := printf "{namespace=%q}" .Release.Namespace }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "labels" . | fromYaml | merge (dict) .Values.alerts.labels | toYaml | nindent 4 }}
spec:
  groups:
    - name: fission-gitops
      rules:
        - alert: FissionGitopsHasNoLeader
          expr: absent(fission_gitops_leader{{ $ours }} == 1)
          for: 5m
          labels: {severity: critical}
          annotations: {summary: No replica holds the Lease. Functions still answer; pushes are not deployed.}
        - alert: FissionGitopsPlatformFileIsBroken
          expr: min(fission_gitops_platform_file_valid{{ $ours }}) == 0
          for: 10m
          labels: {severity: warning}
          annotations: {summary: An older platform.yaml is in force. The server's log says why.}
        - alert: FissionGitopsAuditTrailNeedsAttention
          expr: max by (kind) (fission_gitops_problems{namespace={{ quote .Release.Namespace }}, kind!="platform-file"}) == 1
          for: 10m
          labels: {severity: warning}
          annotations: {summary: The database or the ledger is away or was damaged. The status command says more.}
        - alert: FissionGitopsIsFallingBehind
          expr: max(fission_gitops_queue_depth{{ $ours }}) > 20
          for: 15m
          labels: {severity: warning}
          annotations: {summary: Tenants keep waiting for a reconcile. Look at its CPU and at the API server.}
        - alert: FissionGitopsKeepsRepairingDrift
          expr: sum(increase(fission_gitops_drift_repairs_total{{ $ours }}[15m])) > 30
          for: 15m
          labels: {severity: warning}
          annotations: {summary: Something else keeps changing its objects. The history names the field manager.}
{{- end }}
