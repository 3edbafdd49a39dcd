# Amazon Bedrock with access keys or an API key, in the commercial regions.
# The sandbox gets made-up access keys, and standin signs each request anew.
include:
  - bedrock-api-key
credentials:
  - service: bedrock
    aws: { services: [bedrock, bedrock-mantle] }
    optional: true
    inject:
      - { host: bedrock-runtime.af-south-1.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-east-2.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-northeast-1.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-northeast-2.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-northeast-3.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-south-1.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-south-2.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-southeast-1.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-southeast-2.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-southeast-3.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-southeast-4.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-southeast-5.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-southeast-6.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-southeast-7.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.ca-central-1.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.ca-west-1.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.eu-central-1.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.eu-central-2.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.eu-north-1.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.eu-south-1.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.eu-south-2.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.eu-west-1.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.eu-west-2.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.eu-west-3.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.il-central-1.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.me-central-1.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.me-south-1.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.mx-central-1.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.sa-east-1.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.us-east-1.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.us-east-2.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.us-west-1.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-runtime.us-west-2.amazonaws.com, llm: { api: bedrock } }
      - { host: bedrock-mantle.ap-northeast-1.api.aws, llm: { api: bedrock } }
      - { host: bedrock-mantle.ap-south-1.api.aws, llm: { api: bedrock } }
      - { host: bedrock-mantle.ap-southeast-3.api.aws, llm: { api: bedrock } }
      - { host: bedrock-mantle.eu-central-1.api.aws, llm: { api: bedrock } }
      - { host: bedrock-mantle.eu-north-1.api.aws, llm: { api: bedrock } }
      - { host: bedrock-mantle.eu-south-1.api.aws, llm: { api: bedrock } }
      - { host: bedrock-mantle.eu-west-1.api.aws, llm: { api: bedrock } }
      - { host: bedrock-mantle.eu-west-2.api.aws, llm: { api: bedrock } }
      - { host: bedrock-mantle.sa-east-1.api.aws, llm: { api: bedrock } }
      - { host: bedrock-mantle.us-east-1.api.aws, llm: { api: bedrock } }
      - { host: bedrock-mantle.us-east-2.api.aws, llm: { api: bedrock } }
      - { host: bedrock-mantle.us-west-2.api.aws, llm: { api: bedrock } }
      # Model calls, which pass under --read-only.
      - &signed-call
        host: bedrock-runtime.af-south-1.amazonaws.com
        methods: [POST]
        paths:
          - /model/**/invoke*
          - /model/**/converse*
          - /model/**/count-tokens
          - /**/chat/completions
          - /**/v1/responses
          - /anthropic/v1/messages
          - /anthropic/v1/messages/count_tokens
        safe: true
      - { <<: *signed-call, host: bedrock-runtime.ap-east-2.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.ap-northeast-1.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.ap-northeast-2.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.ap-northeast-3.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.ap-south-1.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.ap-south-2.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.ap-southeast-1.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.ap-southeast-2.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.ap-southeast-3.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.ap-southeast-4.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.ap-southeast-5.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.ap-southeast-6.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.ap-southeast-7.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.ca-central-1.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.ca-west-1.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.eu-central-1.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.eu-central-2.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.eu-north-1.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.eu-south-1.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.eu-south-2.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.eu-west-1.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.eu-west-2.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.eu-west-3.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.il-central-1.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.me-central-1.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.me-south-1.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.mx-central-1.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.sa-east-1.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.us-east-1.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.us-east-2.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.us-west-1.amazonaws.com }
      - { <<: *signed-call, host: bedrock-runtime.us-west-2.amazonaws.com }
      - { <<: *signed-call, host: bedrock-mantle.ap-northeast-1.api.aws }
      - { <<: *signed-call, host: bedrock-mantle.ap-south-1.api.aws }
      - { <<: *signed-call, host: bedrock-mantle.ap-southeast-3.api.aws }
      - { <<: *signed-call, host: bedrock-mantle.eu-central-1.api.aws }
      - { <<: *signed-call, host: bedrock-mantle.eu-north-1.api.aws }
      - { <<: *signed-call, host: bedrock-mantle.eu-south-1.api.aws }
      - { <<: *signed-call, host: bedrock-mantle.eu-west-1.api.aws }
      - { <<: *signed-call, host: bedrock-mantle.eu-west-2.api.aws }
      - { <<: *signed-call, host: bedrock-mantle.sa-east-1.api.aws }
      - { <<: *signed-call, host: bedrock-mantle.us-east-1.api.aws }
      - { <<: *signed-call, host: bedrock-mantle.us-east-2.api.aws }
      - { <<: *signed-call, host: bedrock-mantle.us-west-2.api.aws }
      # The lists of models. The rest of this host manages the account.
      - &signed-list
        host: bedrock.af-south-1.amazonaws.com
        methods: [GET]
        paths: ["/inference-profiles/**", "/foundation-models/**"]
      - { <<: *signed-list, host: bedrock.ap-east-2.amazonaws.com }
      - { <<: *signed-list, host: bedrock.ap-northeast-1.amazonaws.com }
      - { <<: *signed-list, host: bedrock.ap-northeast-2.amazonaws.com }
      - { <<: *signed-list, host: bedrock.ap-northeast-3.amazonaws.com }
      - { <<: *signed-list, host: bedrock.ap-south-1.amazonaws.com }
      - { <<: *signed-list, host: bedrock.ap-south-2.amazonaws.com }
      - { <<: *signed-list, host: bedrock.ap-southeast-1.amazonaws.com }
      - { <<: *signed-list, host: bedrock.ap-southeast-2.amazonaws.com }
      - { <<: *signed-list, host: bedrock.ap-southeast-3.amazonaws.com }
      - { <<: *signed-list, host: bedrock.ap-southeast-4.amazonaws.com }
      - { <<: *signed-list, host: bedrock.ap-southeast-5.amazonaws.com }
      - { <<: *signed-list, host: bedrock.ap-southeast-6.amazonaws.com }
      - { <<: *signed-list, host: bedrock.ap-southeast-7.amazonaws.com }
      - { <<: *signed-list, host: bedrock.ca-central-1.amazonaws.com }
      - { <<: *signed-list, host: bedrock.ca-west-1.amazonaws.com }
      - { <<: *signed-list, host: bedrock.eu-central-1.amazonaws.com }
      - { <<: *signed-list, host: bedrock.eu-central-2.amazonaws.com }
      - { <<: *signed-list, host: bedrock.eu-north-1.amazonaws.com }
      - { <<: *signed-list, host: bedrock.eu-south-1.amazonaws.com }
      - { <<: *signed-list, host: bedrock.eu-south-2.amazonaws.com }
      - { <<: *signed-list, host: bedrock.eu-west-1.amazonaws.com }
      - { <<: *signed-list, host: bedrock.eu-west-2.amazonaws.com }
      - { <<: *signed-list, host: bedrock.eu-west-3.amazonaws.com }
      - { <<: *signed-list, host: bedrock.il-central-1.amazonaws.com }
      - { <<: *signed-list, host: bedrock.me-central-1.amazonaws.com }
      - { <<: *signed-list, host: bedrock.me-south-1.amazonaws.com }
      - { <<: *signed-list, host: bedrock.mx-central-1.amazonaws.com }
      - { <<: *signed-list, host: bedrock.sa-east-1.amazonaws.com }
      - { <<: *signed-list, host: bedrock.us-east-1.amazonaws.com }
      - { <<: *signed-list, host: bedrock.us-east-2.amazonaws.com }
      - { <<: *signed-list, host: bedrock.us-west-1.amazonaws.com }
      - { <<: *signed-list, host: bedrock.us-west-2.amazonaws.com }
