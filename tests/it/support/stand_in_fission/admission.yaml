# What Fission's webhooks and the rules in its CRDs refuse. Each document becomes a ValidatingAdmissionPolicy.
resource: packages
validations:
  - message: a literal archive may hold at most 262144 bytes
    # That many bytes take 349528 characters of base64, of which the last two are padding.
    expression: >-
      [object.spec.?source.?literal.orValue(''), object.spec.?deployment.?literal.orValue('')]
      .all(it, size(it) < 349528 || (size(it) == 349528 && it.endsWith('==')))
  - message: the environment must be in the package's namespace
    expression: object.spec.environment[?'namespace'].orValue('') in ['', request.namespace]
---
resource: functions
variables:
  - name: strategy
    expression: object.spec.InvokeStrategy.ExecutionStrategy
  - name: references
    expression: >-
      [dyn(object.spec.environment)] + object.spec.?secrets.orValue([]) + object.spec.?configmaps.orValue([])
      + (has(object.spec['package'].packageref) ? [dyn(object.spec['package'].packageref)] : [])
validations:
  - message: every reference must stay in the function's namespace
    expression: variables.references.all(it, it[?'namespace'].orValue('') in ['', request.namespace])
  - message: every reference must be a DNS label
    expression: variables.references.all(it, it.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$'))
  - message: MaxScale must be above 0, and no less than MinScale
    expression: >-
      !(variables.strategy.ExecutorType in ['newdeploy', 'container'])
      || (variables.strategy.?MaxScale.orValue(0) > 0
          && variables.strategy.MaxScale >= variables.strategy.?MinScale.orValue(0))
---
resource: environments
variables:
  - name: pods
    expression: "[dyn(object.spec.runtime.?podspec.orValue({})), dyn(object.spec.?builder.?podspec.orValue({}))]"
validations:
  - message: an environment needs a version from 1 to 3, and a runtime image
    expression: object.spec.version in [1, 2, 3] && has(object.spec.runtime.image)
  - message: a pod spec may not reach the host, or choose its service account
    expression: >-
      variables.pods.all(pod,
        !pod.?hostNetwork.orValue(false) && !pod.?hostPID.orValue(false) && !pod.?hostIPC.orValue(false)
        && !has(pod.serviceAccountName) && pod.?volumes.orValue([]).all(it, !has(it.hostPath))
        && pod.?containers.orValue([]).all(it, !it.?securityContext.?privileged.orValue(false)))
---
resource: httptriggers
variables:
  - name: paths
    expression: "[string(object.spec.relativeurl), string(object.spec.?prefix.orValue(''))].filter(it, it != '')"
validations:
  - message: a trigger needs a relativeurl or a prefix
    expression: size(variables.paths) > 0
  - message: a path must start with a slash, have no `..` segment, and not be one of the router's own
    expression: >-
      variables.paths.all(it, it.startsWith('/') && !('..' in it.split('/')) && !it.startsWith('/fission-function/')
        && !(it in ['/', '/router-healthz', '/readyz', '/_version', '/auth/login']))
