# GitHub: its API, `gh`, and git over HTTPS.
# With no token in a variable or the keychain, the built-in policy takes the login of `gh`. In a
# copy, write `from: { command: [gh, auth, token] }` for that.
allow:
  # A public repository is cloned with no token.
  - { host: github.com, methods: [GET], paths: ["/*/*/info/refs"], safe: true }
  - { host: github.com, methods: [POST], paths: ["/*/*/git-upload-pack"], safe: true }
  # Where GitHub redirects downloads. These hosts get no token.
  - { host: codeload.github.com, methods: [GET, HEAD] }
  - { host: objects.githubusercontent.com, methods: [GET, HEAD] }
  - { host: raw.githubusercontent.com, methods: [GET, HEAD] }
  - { host: release-assets.githubusercontent.com, methods: [GET, HEAD] }
  # Git LFS. The batch call signs each transfer. `github-cloud` is GitHub's own S3 bucket.
  - { host: github-cloud.githubusercontent.com, methods: [GET, HEAD] }
  - { host: media.githubusercontent.com, methods: [GET, HEAD] }
  - { host: github-cloud.s3.amazonaws.com, methods: [GET, HEAD, PUT], paths: ["/alambic/media/**"] }
  - { host: lfs.github.com, methods: [POST], paths: ["/*/*/objects/*/verify"] }
  # The logs and artifacts of Actions. Each of GitHub's Azure accounts is named, because any Azure
  # customer could register a name that a wildcard matches.
  - { host: results-receiver.actions.githubusercontent.com, methods: [GET, HEAD] }
  - &results
    host: productionresultssa0.blob.core.windows.net
    methods: [GET, HEAD]
    paths: ["/actions-results/**"]
  - { <<: *results, host: productionresultssa1.blob.core.windows.net }
  - { <<: *results, host: productionresultssa2.blob.core.windows.net }
  - { <<: *results, host: productionresultssa3.blob.core.windows.net }
  - { <<: *results, host: productionresultssa4.blob.core.windows.net }
  - { <<: *results, host: productionresultssa5.blob.core.windows.net }
  - { <<: *results, host: productionresultssa6.blob.core.windows.net }
  - { <<: *results, host: productionresultssa7.blob.core.windows.net }
  - { <<: *results, host: productionresultssa8.blob.core.windows.net }
  - { <<: *results, host: productionresultssa9.blob.core.windows.net }
  - { <<: *results, host: productionresultssa10.blob.core.windows.net }
  - { <<: *results, host: productionresultssa11.blob.core.windows.net }
  - { <<: *results, host: productionresultssa12.blob.core.windows.net }
  - { <<: *results, host: productionresultssa13.blob.core.windows.net }
  - { <<: *results, host: productionresultssa14.blob.core.windows.net }
  - { <<: *results, host: productionresultssa15.blob.core.windows.net }
  - { <<: *results, host: productionresultssa16.blob.core.windows.net }
  - { <<: *results, host: productionresultssa17.blob.core.windows.net }
  - { <<: *results, host: productionresultssa18.blob.core.windows.net }
  - { <<: *results, host: productionresultssa19.blob.core.windows.net }
credentials:
  - service: github
    env: [GH_TOKEN, GITHUB_TOKEN]
    optional: true
    inject:
      - api.github.com
      - uploads.github.com
      - { host: github.com, git: x-access-token }
      - { host: gist.github.com, git: x-access-token }
      # Fetches, which pass under --read-only. So does the LFS batch call, but no upload after it.
      - host: github.com
        methods: [POST]
        paths: ["/*/*/git-upload-pack", "/*/*/info/lfs/objects/batch"]
        safe: true
      - { host: gist.github.com, methods: [POST], paths: ["/*/git-upload-pack"], safe: true }
