# yaml-language-server: $schema=../schema/platform.schema.json
poll: 60s
plans:
  small: {cpu: "2", memory: 4Gi, functions: 50}
tenants:
  # A git URL, or a local repo relative to this file. The demo makes one from the folder `tenant`.
  acme: {repo: tenant, plan: small}
