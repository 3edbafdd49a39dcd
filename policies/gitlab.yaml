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
      # Queries pass under --read-only, and mutations do not.
      - host: gitlab.com
        paths: [/api/graphql]
        header: PRIVATE-TOKEN
        graphql: { allow: ["*"], for_read_only: true }
    # All that the token may do under --repo or --push. The first route that fits decides.
    forge:
      remote: gitlab.com
      # Others can merge, set CI's variables, or reach another project.
      push_options:
        - ci.skip
        - merge_request.create
        - merge_request.draft
        - merge_request.label=*
        - merge_request.target=*
        - merge_request.title=*
      routes:
        # What is public stays open to a request with no token.
        - host: &host gitlab.com
          passes: without-key
          requests:
            - GET,HEAD /**
            - POST /{group/name}/git-upload-pack
            - POST /{group/name}/info/lfs/objects/batch
        # The entries under `inject` judge these.
        - { host: *host, requests: ["GET,POST /api/graphql"] }
        - host: *host
          under: /api/v4
          requests: [GET /user, GET /users, GET /version, GET /metadata]
        # Clients look a project up by its path, and then name it by its number.
        - { host: *host, id_in: body, requests: ["GET /api/v4/projects/{group%2Fname}"] }
        - host: *host
          under: &project ["/api/v4/projects/{group%2Fname}", "/api/v4/projects/{id}"]
          requests:
            - GET,HEAD /**
            - POST /ci/lint
            - POST /jobs/*/cancel
            - POST /pipelines/*/cancel
            - POST /issues/*/award_emoji
            - POST /merge_requests/*/award_emoji
            - POST /labels
            - POST /milestones
            - POST /uploads
        # In this text, a quick action such as /merge or /move would be obeyed.
        - host: *host
          under: *project
          forms: true
          commands: [body, description, note]
          targets: [target_project_id]
          requests:
            - POST /merge_requests
            - PUT /merge_requests/*
            - POST,PUT,DELETE /merge_requests/*/notes/**
            - POST,PUT,DELETE /merge_requests/*/discussions/**
            - POST /issues
            - PUT /issues/*
            - POST,PUT,DELETE /issues/*/notes/**
            - POST,PUT,DELETE /issues/*/discussions/**
            - POST /repository/commits/*/comments
        - host: *host
          under: *project
          forms: true
          moves: refs/heads/{branch}
          requests:
            - POST /repository/branches
            - DELETE /repository/branches/{branch}
            - POST /repository/commits
            - POST /repository/commits/*/cherry_pick
            - POST /repository/commits/*/revert
            - POST,PUT,DELETE /repository/files/**
            - PUT /repository/submodules/**
        - host: *host
          under: *project
          forms: true
          moves: refs/tags/{tag_name}
          requests: [POST /repository/tags, "DELETE /repository/tags/{tag_name}"]
        # These move a ref that the call does not name, or start something that can.
        - host: *host
          under: *project
          passes: without-push
          requests:
            - PUT /merge_requests/*/merge
            - PUT /merge_requests/*/rebase
            - POST /merge_requests/*/approve
            - POST /merge_requests/*/pipelines
            - DELETE /repository/merged_branches
            - POST,PUT,DELETE /releases/**
            - POST /pipeline
            - POST /pipelines/*/retry
            - POST /jobs/*/retry
            - POST /jobs/*/play
            - POST /statuses/*
        - { host: *host, passes: without-repo, requests: ["GET,HEAD /api/**"] }
        # Or what is left of the API could pass for a project in a group named `api`.
        - { host: *host, passes: never, requests: ["OPTIONS,WRITE /api/**"] }
        - host: *host
          under: /{group/name}
          requests:
            - GET,HEAD /info/refs
            - POST /git-upload-pack
            - POST /git-receive-pack
            - GET,POST /info/lfs/**
            - GET,PUT /gitlab-lfs/objects/**
            - GET,HEAD /-/**
        - { host: *host, passes: without-repo, requests: ["GET,HEAD /**"] }
      inject:
        # GraphQL. No mutation that takes a note or a description is listed, since a line such as
        # `/merge` in one is a command.
        - host: gitlab.com
          paths: [/api/graphql]
          header: PRIVATE-TOKEN
          graphql:
            allow:
              - query.*
              - mutation.commitCreate
              - mutation.createBranch
              - mutation.discussionToggleResolve
              - mutation.issueSetAssignees
              - mutation.mergeRequestSetAssignees
              - mutation.mergeRequestSetDraft
              - mutation.mergeRequestSetLabels
              - mutation.mergeRequestSetReviewers
        - when: push
          host: gitlab.com
          paths: [/api/graphql]
          header: PRIVATE-TOKEN
          graphql:
            allow: ["*"]
            branches:
              only: ["${ref}"]
              named_by: { mutation.commitCreate: branch, mutation.createBranch: name }
        - when: repo
          host: gitlab.com
          paths: [/api/graphql]
          header: PRIVATE-TOKEN
          graphql:
            allow: [mutation.*, query.issue, query.mergeRequest, query.project, query.currentUser, query.metadata,
              query.queryComplexity, query.__*]
            repositories:
              only: ["${repo}"]
              named_by: [fullPath, projectPath]
              ids: [id, "*Id"]
              other_ids: [clientMutationId, lastCommitId]
              unbound: [query.currentUser, query.metadata, query.queryComplexity, query.__*]
              inside: [discussion, discussions, edges, issue, issues, mergeRequest, mergeRequests, node, nodes]
              not_outside: ["*MergeRequests", "*Projects", groups, projectMemberships, projects, repository, snippets, todos]
