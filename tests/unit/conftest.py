"""Let unit tests import Neutron's modules without harm to the other tests."""

import http.server
import importlib
import sys

from oslo_service import backend

# As Neutron's own programs do. The default would bring eventlet's threads.
backend.init_backend(backend.BackendType.THREADING)

# Neutron imports this, which replaces `http.server` with a copy that needs those.
importlib.import_module("eventlet.wsgi")
http.server = sys.modules["http.server"]
