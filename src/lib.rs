//! A GitOps reconciler for Fission.
