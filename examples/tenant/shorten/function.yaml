# Go is always built, in the cluster.
runtime: go
http:
  - prefix: /shorten
