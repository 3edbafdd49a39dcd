# Every key that this release knows.
version: 1
include: [./team.yaml]
allow:
  - docs.example
  - "**.cdn.example"
  - { host: wiki.example, methods: [GET], paths: ["/teams/acme/**"], rate: 60/min, id: wiki }
  - { host: search.example, methods: [POST], safe: true }
  - { host: "db.example:5432", tunnel: true }
  - { host: tools.example, mcp: { allow: ["list_*"], ask: [create_box], deny: ["delete_*"] } }
ask:
  - { host: api.forge.example, methods: [WRITE] }
deny: [ads.cdn.example]
allow_private: [10.1.0.0/16]
sandbox_env: { DO_NOT_TRACK: "1" }
credentials:
  - service: forge
    env: [FORGE_TOKEN, FORGE_KEY]
    prefix: fg-
    from: { env: API_KEY }
    foreign: refuse
    insecure_http: false
    inject:
      - api.forge.example
      - { host: forge.example, git: x-access-token }
      - { host: files.forge.example, header: x-key, format: "Key %s", always: true, id: files }
      - { host: maps.forge.example, query: key, methods: [GET], paths: ["/v1/*"], safe: true }
      - { host: "old.forge.example:80", username: bot, foreign: replace, insecure_http: true }
  - service: reports
    env: REPORTS_TOKEN
    from: { command: [/bin/echo, made-up-first-refresh-token], refresh: 55m }
    oauth: { token_url: "https://login.example/token", client_id: agent, grant: refresh_token, scopes: [read] }
    inject: [reports.example]
  - service: app
    env: APP_TOKEN
    optional: true
    from: { file: absent.pem }
    github_app:
      app_id: 12
      installation_id: 34
      api_url: https://code.example/api/v3
      repositories: [site]
      permissions: { contents: read }
    inject: [code.example]
  - service: notes
    env: NOTES_KEY
    optional: true
    from: { keyring: { service: notes, account: agent } }
    inject: [notes.example]
  - service: aws
    optional: true
    aws: { services: [s3], profile: standin-sample }
    inject: [bucket.s3.example]
