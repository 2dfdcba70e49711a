"""A model of an InfiniBand adapter that QEMU attaches over vfio-user, and that ib_mthca binds to.

The adapter is a Mellanox MT25208 in Tavor compatibility mode, with one port. Debian builds none of
vmw_pvrdma, efa and erdma. The model implements the firmware commands that the driver needs to register the
device and to query its port, as derived from the driver's source. It has no data path: work requests never
complete, and no packet leaves the guest.

`model` is the interface for tests. `device` is the PCI function, `firmware` runs its commands, `events` has
its event queues, and `port` answers management datagrams.
"""

from tools.rdma_model.model import RdmaNicModel

__all__ = ["RdmaNicModel"]
