"""A handler asks for a logger while another thread reloads the logging set-up."""

import faulthandler
import logging
import logging.config
import sys
import threading
import time

inside = threading.Event()


class Shipper(logging.Handler):
    def emit(self, record):
        inside.set()
        time.sleep(0.3)
        logging.getLogger("shipper.http")


def serve():
    logging.getLogger().error("paid")


def reload_settings():
    inside.wait()
    logging.config.dictConfig({"version": 1})


logging.getLogger().addHandler(Shipper())
faulthandler.dump_traceback_later(float(sys.argv[1]), exit=True)
for job in (serve, reload_settings):
    threading.Thread(target=job, name=job.__name__).start()
time.sleep(60)
