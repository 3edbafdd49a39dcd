# Amazon Bedrock with an API key, in us-east-1 and eu-west-1.
# For another region, copy this file and name its host: bedrock-runtime.*.amazonaws.com would also
# match bedrock-runtime.s3.amazonaws.com, which belongs to whoever has the S3 bucket of that name.
credentials:
  - service: bedrock-api-key
    env: AWS_BEARER_TOKEN_BEDROCK
    optional: true
    inject:
      - bedrock-runtime.us-east-1.amazonaws.com
      - bedrock-runtime.eu-west-1.amazonaws.com
      # Model calls, which pass under --read-only.
      - host: bedrock-runtime.us-east-1.amazonaws.com
        methods: [POST]
        paths: ["/model/**/invoke*", "/model/**/converse*"]
        safe: true
      - host: bedrock-runtime.eu-west-1.amazonaws.com
        methods: [POST]
        paths: ["/model/**/invoke*", "/model/**/converse*"]
        safe: true
