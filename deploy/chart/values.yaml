# No image is published: build deploy/Dockerfile, and name it here.
image:
  repository: fission-gitops
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# More than one needs `database.secret`.
replicas: 1

# The contents of platform.yaml. An edit reaches the running server without a restart.
platform:
  tenants: {}

# With a `url`, platform.yaml is read from the admins' git repo, and `platform` is not used.
platformRepo:
  url: ""
  branch: main
  path: platform.yaml
  # A file under /run/mounts: see `secretMounts`.
  tokenFile: ""

# The chart makes no Secret. These name Secrets that you make in the release's namespace.
adminToken:
  secret: ""
  key: token
database:
  # Holds a PostgreSQL URL. Without it, SQLite is used.
  secret: ""
  key: url
# Each is mounted at /run/mounts/<name>/, for platform.yaml's `tokenFile`, `webhookSecretFile` and the like.
secretMounts: []

# The state directory. It is a claim with SQLite; with PostgreSQL, or `persistent: false`, it lasts as long as the pod.
state:
  persistent: true
  size: 10Gi
  storageClass: ""

# Take only the tenants and stages that name this cluster. With none, take those that name none.
cluster: ""

fission:
  namespace: fission
  # Fission's value of the same name.
  defaultNamespace: default
  # The Secret with the key that signs Fission's internal calls.
  authSecret: fission-internal-auth

rbac:
  # Lets the account reach Fission from outside the cluster, as `sync` in a CI job does.
  portForward: false

# Keeps the account's writes inside our own, Fission's and the tenants' namespaces.
admissionPolicy:
  enabled: true
  # Tenants' namespaces are those with one of these prefixes or names, and those that `platform` names.
  namespacePrefixes: [fn-]
  namespaces: []

networkPolicy:
  enabled: true
  # Who may reach the server, as NetworkPolicy peers. Default: anyone, since forges send it webhooks.
  from: []
  # Lets us through Fission's own policies. `auto` does so if they exist, which `helm template` cannot see.
  # Do not set `true` without them: it would shut Fission's components out of each other.
  fission: auto
  # Lets tenants' pods reach the API server under Cilium. `auto` does so if the cluster has Cilium's CRDs.
  cilium: auto

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}

# Both need the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}

env: []
nodeSelector: {}
tolerations: []
