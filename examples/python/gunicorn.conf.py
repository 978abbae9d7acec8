"""For Flask or Django: gunicorn flask_app:app, with any workers, --preload or gevent. It listens on $PORT."""

import os

import livelist


def post_worker_init(_worker: object) -> None:
    livelist.Client().attach("billing", int(os.environ["PORT"])).stop_before_signals()
