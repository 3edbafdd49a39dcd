# Linear's API.
credentials:
  - service: linear
    env: LINEAR_API_KEY
    optional: true
    inject:
      - { host: api.linear.app, format: "%s" } # an API key goes without `Bearer`
      # Queries pass under --read-only, and mutations do not.
      - host: api.linear.app
        paths: [/graphql]
        format: "%s"
        graphql: { allow: ["*"], for_read_only: true }
