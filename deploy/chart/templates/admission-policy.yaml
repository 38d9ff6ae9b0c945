{{- if .Values.admissionPolicy.enabled }}
{{- $named := .Values.admissionPolicy.namespaces }}
{{- range .Values.platform.tenants }}
{{- with .namespace }}{{ $named = append $named . }}{{ end }}
{{- range .stages }}{{ with (. | default dict).namespace }}{{ $named = append $named . }}{{ end }}{{ end }}
{{- end }}
# Tenants' namespaces are known by name and not by label, since the account can write labels.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "sharedMetadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["*"]
        apiVersions: ["*"]
        resources: ["*/*"]
        operations: [CREATE, UPDATE, DELETE, CONNECT]
  matchConditions:
    - name: our-account
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}'
  variables:
    - name: resource
      expression: request.resource.resource
    - name: subject
      expression: "dyn(request.operation == 'DELETE' ? oldObject : object)"
    - name: place
      expression: >-
        variables.resource == 'namespaces' ? string(variables.subject.metadata.name)
        : variables.resource == 'fissiontenants' ? string(variables.subject.spec['namespace'])
        : request.?namespace.orValue('')
    - name: isOurs
      expression: variables.place == request.userInfo.username.split(':')[2]
    - name: isFissions
      expression: variables.place == '{{ .Values.fission.namespace }}'
    - name: isTenants
      expression: >-
        !variables.isOurs && !variables.isFissions && (variables.place in {{ toJson $named }}
        {{- range .Values.admissionPolicy.namespacePrefixes }} || variables.place.startsWith('{{ . }}'){{ end }})
    - name: isWorkload
      expression: variables.resource in ['deployments', 'daemonsets', 'replicasets', 'pods']
    # A tenant is offboarded after it has left the values, and with it the name of its namespace.
    - name: isLeftover
      expression: >-
        oldObject != null && (request.operation == 'DELETE' || has(oldObject.metadata.deletionTimestamp))
        && !variables.isOurs && !variables.isFissions && !variables.isWorkload
        && oldObject.metadata.?labels[?'fission-gitops.io/installation'].orValue('') == request.userInfo.username.split(':')[2]
  validations:
    - expression: >-
        (variables.isTenants && !variables.isWorkload)
        || variables.isLeftover
        || (variables.isOurs && variables.resource in ['configmaps', 'secrets', 'leases'])
        || (variables.isFissions && (variables.isWorkload || variables.resource in ['ingresses', 'httproutes']))
        || (variables.place == '{{ .Values.fission.defaultNamespace }}' && variables.resource == 'packages'
            && variables.subject.metadata.name.startsWith('fission-gitops-pin-'))
      reason: Forbidden
      messageExpression: >-
        'fission-gitops may not write ' + variables.resource + ' in `' + variables.place
        + '`; if a tenant is to have that namespace, add it to the Helm value admissionPolicy.namespaces'
    - expression: >-
        variables.resource != 'rolebindings' || variables.subject.roleRef.kind == 'Role'
        || variables.subject.roleRef.name == '{{ include "tenantRole" . }}'
      reason: Forbidden
      message: fission-gitops may bind no ClusterRole but its own for tenants
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "sharedMetadata" . | nindent 2 }}
spec:
  policyName: {{ include "sharedName" . }}
  validationActions: [Deny]
{{- end }}
