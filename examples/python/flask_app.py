"""An executor on Flask. gunicorn.conf.py beside it has all that concerns livelist."""

import time

from flask import Flask

app = Flask(__name__)


@app.post("/job")
def job() -> str:
    time.sleep(0.02)
    return "done"
