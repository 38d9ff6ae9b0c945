{{- if and (gt (int .Values.replicas) 1) (not .Values.database.secret) }}
{{- fail "replicas cannot share SQLite: set database.secret to a Secret that holds a PostgreSQL URL" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: {{ if include "hasClaim" . }}Recreate{{ else }}RollingUpdate{{ end }}
  selector:
    matchLabels: {{- include "selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      # They would give the pod FISSION_GITOPS_* variables that it was not meant to have.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --listen=0.0.0.0:8080
            - --namespace={{ .Release.Namespace }}
            - --state-dir=/var/lib/fission-gitops/state
            {{- with .Values.cluster }}
            - --cluster={{ . }}
            {{- end }}
            {{- with .Values.platformRepo }}
            {{- if .url }}
            - {{ print "--config-repo=" .url | quote }}
            - {{ print "--config-branch=" .branch | quote }}
            - {{ print "--config=" .path | quote }}
            {{- with .tokenFile }}
            - {{ print "--config-token-file=" . | quote }}
            {{- end }}
            {{- else }}
            - --config=/etc/fission-gitops/platform.yaml
            {{- end }}
            {{- end }}
          env:
            {{- range $variable, $from := dict "ADMIN_TOKEN" .Values.adminToken "DATABASE_URL" .Values.database }}
            {{- if $from.secret }}
            - name: FISSION_GITOPS_{{ $variable }}
              valueFrom:
                secretKeyRef: {name: {{ quote $from.secret }}, key: {{ quote $from.key }}}
            {{- end }}
            {{- end }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 8080}
          # The server answers once its cache is filled, which in a large cluster takes a while.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/fission-gitops}
            - {name: tmp, mountPath: /tmp}
            {{- if not .Values.platformRepo.url }}
            - {name: platform, mountPath: /etc/fission-gitops, readOnly: true}
            {{- end }}
            {{- range $index, $name := .Values.secretMounts }}
            - {name: secret-{{ $index }}, mountPath: /run/mounts/{{ $name }}, readOnly: true}
            {{- end }}
      volumes:
        - name: state
          {{- if include "hasClaim" . }}
          persistentVolumeClaim: {claimName: {{ .Release.Name }}}
          {{- else }}
          emptyDir: {sizeLimit: {{ .Values.state.size }}}
          {{- end }}
        - name: tmp
          emptyDir: {sizeLimit: 512Mi}
        {{- if not .Values.platformRepo.url }}
        - name: platform
          configMap: {name: {{ .Release.Name }}}
        {{- end }}
        {{- range $index, $name := .Values.secretMounts }}
        - name: secret-{{ $index }}
          secret: {secretName: {{ quote $name }}, defaultMode: 288}  # 0440
        {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "selector" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with pick .Values "nodeSelector" "tolerations" }}{{ toYaml . | nindent 6 }}{{ end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "selector" . | nindent 6 }}
{{- end }}
