# Linear's API.
# A GraphQL query is a POST like a mutation, so nothing passes under --read-only.
credentials:
  - service: linear
    env: LINEAR_API_KEY
    optional: true
    inject:
      - { host: api.linear.app, format: "%s" } # an API key goes without `Bearer`
