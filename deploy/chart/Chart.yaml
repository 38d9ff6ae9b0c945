apiVersion: v2
name: fission-gitops
description: "A GitOps reconciler for Fission: push a folder, get a function"
type: application
version: 0.1.0
appVersion: 0.1.0
# ValidatingAdmissionPolicy is stable from here on.
kubeVersion: ">=1.30.0-0"
