"""Sends API_KEY to a URL, and prints the reply. Usage: fetch.py LIBRARY URL"""

import importlib
import os
import ssl
import sys
import urllib.request

library, url = sys.argv[1:]
headers = {"Authorization": f"Bearer {os.environ['API_KEY']}"}

if library == "urllib":
    context = ssl.create_default_context()
    assert context.verify_flags & ssl.VERIFY_X509_STRICT
    request = urllib.request.Request(url, headers=headers)
    print(urllib.request.urlopen(request, context=context).read().decode())
else:
    reply = importlib.import_module(library).get(url, headers=headers)
    print(reply.text)
    reply.raise_for_status()
