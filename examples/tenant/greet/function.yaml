runtime: nodejs
env: {GREETING: Hello}
http:
  - path: /greet
    methods: [GET, POST]
