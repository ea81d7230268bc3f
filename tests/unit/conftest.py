"""Let unit tests import Neutron's modules."""

from oslo_service import backend

# As Neutron's own programs do. The default would bring eventlet's threads.
backend.init_backend(backend.BackendType.THREADING)
