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
      # Queries pass under --read-only, and mutations do not.
      - { host: api.github.com, paths: [/graphql], graphql: { allow: ["*"], for_read_only: true } }
    # All that the token may do under --repo or --push. The first route that fits decides.
    forge:
      remote: github.com
      routes:
        # What is public stays open to a request with no token.
        - host: github.com
          passes: without-key
          requests:
            - GET,HEAD /**
            - POST /{owner/name}/git-upload-pack
            - POST /{owner/name}/info/lfs/objects/batch
        - { host: api.github.com, passes: without-key, requests: ["GET,HEAD /**"] }
        - host: gist.github.com
          passes: without-key
          requests: ["GET,HEAD /**", "POST /*/git-upload-pack"]
        - host: github.com
          under: /{owner/name}
          requests:
            - GET,HEAD /**
            - POST /git-upload-pack
            - POST /git-receive-pack
            - POST,PUT /info/lfs/**
        # The entries under `inject` judge these.
        - { host: api.github.com, requests: ["GET,POST /graphql"] }
        - host: api.github.com
          requests: ["GET,HEAD /", "GET /user", "GET /users/*", "GET /meta", "GET /rate_limit", "GET /zen"]
        # The link to a list's next page names the repository by its number.
        - { host: api.github.com, id_in: body, requests: ["GET /repos/{owner/name}"] }
        - { host: api.github.com, id_in: link, requests: ["GET /repos/{owner/name}/**"] }
        - host: api.github.com
          under: &repository ["/repos/{owner/name}", "/repositories/{id}"]
          requests:
            - GET,HEAD /**
            - POST /pulls
            - PATCH /pulls/*
            - POST /pulls/*/comments
            - POST /pulls/*/comments/*/replies
            - POST,DELETE /pulls/*/requested_reviewers
            - POST /pulls/*/reviews
            - PUT,DELETE /pulls/*/reviews/*
            - POST /pulls/*/reviews/*/events
            - PATCH,DELETE /pulls/comments/*
            - POST /pulls/comments/*/reactions
            - POST /issues
            - PATCH /issues/*
            - POST /issues/*/comments
            - POST /issues/*/reactions
            - POST,DELETE /issues/*/assignees
            - POST,PUT,DELETE /issues/*/labels/**
            - PATCH,DELETE /issues/comments/*
            - POST /issues/comments/*/reactions
            - POST /commits/*/comments
            - POST,PATCH,DELETE /labels/**
            - POST,PATCH,DELETE /milestones/**
            - POST /actions/runs/*/cancel
            # Objects, to which no ref leads yet.
            - POST /git/blobs
            - POST /git/trees
            - POST /git/commits
            - POST /git/tags
        - { host: api.github.com, under: *repository, moves: "{ref}", requests: [POST /git/refs] }
        - host: api.github.com
          under: *repository
          moves: refs/{ref}
          requests: ["PATCH,DELETE /git/refs/{ref}"]
        - host: api.github.com
          under: *repository
          moves: refs/heads/{branch}
          requests: ["PUT,DELETE /contents/**", POST /merge-upstream]
        - { host: api.github.com, under: *repository, moves: "refs/heads/{base}", requests: [POST /merges] }
        # These move a ref that the call does not name, or start something that can.
        - host: api.github.com
          under: *repository
          passes: without-push
          requests:
            - PUT /pulls/*/merge
            - PUT /pulls/*/update-branch
            - POST /branches/*/rename
            - POST,PATCH,DELETE /releases/**
            - POST /dispatches
            - POST /actions/workflows/*/dispatches
            - POST /actions/runs/*/rerun
            - POST /actions/runs/*/rerun-failed-jobs
            - POST /actions/jobs/*/rerun
            - POST /deployments/**
            - POST /statuses/*
            - POST,PATCH /check-runs/**
        - host: uploads.github.com
          under: *repository
          requests: [POST /releases/*/assets]
        - host: api.github.com
          passes: without-repo
          requests: ["GET,HEAD /**", "POST /markdown/**", "WRITE /gists/**", "WRITE /notifications/**"]
        - { host: github.com, passes: without-repo, requests: ["GET,HEAD /**"] }
        - host: gist.github.com
          passes: without-repo
          requests: ["GET,HEAD /**", "POST /*/git-upload-pack", "POST /*/git-receive-pack"]
      inject:
        # GraphQL. Only work on issues and pull requests is listed, and what moves a branch.
        - host: api.github.com
          paths: [/graphql]
          graphql:
            allow:
              - query.*
              - mutation.addAssigneesToAssignable
              - mutation.addBlockedBy
              - mutation.addComment
              - mutation.addDiscussionComment
              - mutation.addLabelsToLabelable
              - mutation.addPullRequestReview
              - mutation.addPullRequestReviewComment
              - mutation.addPullRequestReviewThread
              - mutation.addPullRequestReviewThreadReply
              - mutation.addReaction
              - mutation.addSubIssue
              - mutation.closeIssue
              - mutation.closePullRequest
              - mutation.convertPullRequestToDraft
              - mutation.createCommitOnBranch
              - mutation.createDiscussion
              - mutation.createIssue
              - mutation.createLinkedBranch
              - mutation.createPullRequest
              - mutation.createRef
              - mutation.deleteIssueComment
              - mutation.deletePullRequestReviewComment
              - mutation.deleteRef
              - mutation.disablePullRequestAutoMerge
              - mutation.enablePullRequestAutoMerge
              - mutation.enqueuePullRequest
              - mutation.lockLockable
              - mutation.markPullRequestReadyForReview
              - mutation.mergeBranch
              - mutation.mergePullRequest
              - mutation.minimizeComment
              - mutation.removeAssigneesFromAssignable
              - mutation.removeBlockedBy
              - mutation.removeLabelsFromLabelable
              - mutation.removeReaction
              - mutation.removeSubIssue
              - mutation.reopenIssue
              - mutation.reopenPullRequest
              - mutation.replaceActorsForAssignable
              - mutation.requestReviews
              - mutation.requestReviewsByLogin
              - mutation.resolveReviewThread
              - mutation.revertPullRequest
              - mutation.submitPullRequestReview
              - mutation.unlockLockable
              - mutation.unresolveReviewThread
              - mutation.updateIssue
              - mutation.updateIssueComment
              - mutation.updateIssueIssueType
              - mutation.updatePullRequest
              - mutation.updatePullRequestReview
              - mutation.updatePullRequestReviewComment
              - mutation.updateRef
              - mutation.updateRefs
        - when: push
          host: api.github.com
          paths: [/graphql]
          graphql:
            allow: ["*"]
            # These do not say by name which branch they move.
            deny:
              - mutation.deleteRef
              - mutation.enablePullRequestAutoMerge
              - mutation.enqueuePullRequest
              - mutation.mergePullRequest
              - mutation.revertPullRequest
              - mutation.updateRef
              - mutation.updateRefs
            branches:
              only: ["${ref}"]
              named_by:
                mutation.createCommitOnBranch: branchName
                mutation.createLinkedBranch: name
                mutation.createRef: name
                mutation.mergeBranch: base
              without: [id]
        - when: repo
          host: api.github.com
          paths: [/graphql]
          graphql:
            allow: [mutation.*, query.node, query.nodes, query.repository, query.search, query.viewer, query.user,
              query.organization, query.rateLimit, query.__*]
            repositories:
              only: ["${repo}"]
              named_by: [owner/name, repositoryNameWithOwner]
              ids: [id, ids, "*Id", "*Ids", inReplyTo, subIssueUrl]
              other_ids: [actorId, actorIds, assigneeIds, botIds, categoryId, clientMutationId, issueTypeId, labelId,
                labelIds, milestoneId, teamIds, userIds]
              unbound: [query.viewer, query.user, query.organization, query.rateLimit, query.__*]
              # Not `parent`, `headRef`, `timelineItems` or any other that can cross to a fork or a mention.
              inside: [baseRef, comment, commentEdge, comments, defaultBranchRef, discussion, discussions, edges, issue,
                issueComment, issueOrPullRequest, issues, label, labels, latestReviews, milestone, milestones, node, nodes,
                pullRequest, pullRequestReview, pullRequests, ref, refs, repository, reviewThreads, reviews, thread]
              not_outside: ["*Repositories", gist, gists, issue.number, issueComments, issueOrPullRequest, issues, object,
                pinnableItems, pinnedItems, pullRequest.number, pullRequests, "repositories*", repository.name, watching]
              search: { operation: query.search, argument: query, prefix: "repo:", widened_by: ["org:*", "owner:*", "user:*", or, not] }
