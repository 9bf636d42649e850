"""The protocol: a line of JSON in, and a line of JSON out."""

import json
import sys

from engine.database import Database

database = Database()
for line in sys.stdin:
    try:
        answer = database.execute(json.loads(line))
    except Exception as error:  # One bad query must not take the rest of the script with it.
        answer = {"error": f"{type(error).__name__}: {error}"}
    print(json.dumps(answer), flush=True)
