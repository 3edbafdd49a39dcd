# GitHub: its API, `gh`, and git over HTTPS.
# Where GitHub redirects downloads. These hosts get no token.
allow:
  - { host: codeload.github.com, methods: [GET, HEAD] }
  - { host: objects.githubusercontent.com, methods: [GET, HEAD] }
  - { host: raw.githubusercontent.com, methods: [GET, HEAD] }
  - { host: release-assets.githubusercontent.com, methods: [GET, HEAD] }
credentials:
  - service: github
    env: [GH_TOKEN, GITHUB_TOKEN]
    optional: true
    inject:
      - api.github.com
      - uploads.github.com
      - { host: github.com, git: x-access-token }
      - { host: gist.github.com, git: x-access-token }
      # Fetches, which pass under --read-only.
      - { host: github.com, methods: [POST], paths: ["/*/*/git-upload-pack"], safe: true }
      - { host: gist.github.com, methods: [POST], paths: ["/*/git-upload-pack"], safe: true }
