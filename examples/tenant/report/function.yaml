# Runs on weekday mornings, and has no route.
runtime: python
source:
  include: [../lib]
schedule: "0 6 * * 1-5"
