"""Calls AWS with boto3, and checks each reply. Usage: amazon.py FUNCTION [ARGUMENT]"""

import io
import json
import os
import sys

import boto3

aws = boto3.Session(region_name="eu-west-1")
MODEL = "anthropic.claude-mock-v1:0"
PROFILE = "arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu.mock-v1:0"


def invoke(endpoint=None):
    bedrock = aws.client("bedrock-runtime", endpoint_url=endpoint)
    for model in MODEL, PROFILE:
        reply = bedrock.invoke_model(modelId=model, body=json.dumps({"prompt": "é"}))
        assert json.load(reply["body"]) == {"prompt": "é"}


def stream():
    bedrock = aws.client("bedrock-runtime")
    reply = bedrock.invoke_model_with_response_stream(modelId=MODEL, body="{}")
    chunks = (event["chunk"]["bytes"] for event in reply["body"])
    assert next(chunks) == b"first"
    # The mock holds back the rest until another call, so a buffered stream would hang.
    invoke()
    assert list(chunks) == [b"second"]


def odd_keys():
    s3 = aws.client("s3")
    keys = [
        "a b+c",
        "é/日本",
        "a//b/",
        "../up",
        "./x",
        "100%",
        "%2F",
        "q?x=1&y#z",
        "*!'();:@~",
    ]
    for key in keys:
        s3.put_object(Bucket="bucket", Key=key, Body=key, Metadata={"note": "a  b"})
    for key in keys:
        assert s3.get_object(Bucket="bucket", Key=key)["Body"].read() == key.encode()
        listed = s3.list_objects_v2(Bucket="bucket", Prefix=key)["Contents"]
        assert [item["Key"] for item in listed] == [key], listed


def multipart():
    s3, content = aws.client("s3"), os.urandom(80 << 20)
    # Parts above the size that standin would hold in memory to hash.
    config = boto3.s3.transfer.TransferConfig(multipart_chunksize=36 << 20)
    s3.upload_fileobj(io.BytesIO(content), "bucket", "large file", Config=config)
    assert s3.get_object(Bucket="bucket", Key="large file")["Body"].read() == content


def another_service(endpoint):
    aws.client("sts", endpoint_url=endpoint).get_caller_identity()


globals()[sys.argv[1]](*sys.argv[2:])
