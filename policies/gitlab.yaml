# GitLab.com: its API, `glab`, and git over HTTPS.
# For your own GitLab, copy this file and name its host.
credentials:
  - service: gitlab
    env: GITLAB_TOKEN
    optional: true
    inject:
      - { host: gitlab.com, header: PRIVATE-TOKEN, git: oauth2 }
      # Fetches, which pass under --read-only. So does the LFS batch call, but no upload after it.
      # Without `.git`, API paths could match too.
      - host: gitlab.com
        methods: [POST]
        paths: ["/**/*.git/git-upload-pack", "/**/*.git/info/lfs/objects/batch"]
        safe: true
