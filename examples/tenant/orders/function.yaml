# Its own Deployment with an autoscaler, and code that it shares with `report`.
runtime: python
source:
  include: [../lib]
http:
  - path: /orders/{id}
scale: {min: 1, max: 3}
resources: {cpu: 100m, memory: 128Mi}
