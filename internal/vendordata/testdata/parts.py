"""Reads a JSON list of vendor data in base64, and prints the parts that cloud-init finds in each."""
import base64
import json
import sys

from cloudinit import handlers, helpers, user_data


def parts(data):
    found = []
    message = user_data.UserDataProcessor(helpers.Paths({})).process(data)
    handlers.walk(message, lambda _, name, payload, headers: found.append({"Type": headers["Content-Type"], "Payload": payload}), None)
    return found


json.dump([parts(base64.b64decode(text)) for text in json.load(sys.stdin)], sys.stdout)
